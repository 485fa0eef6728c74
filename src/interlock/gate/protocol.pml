/* Approve, run, commit and recover, for the Spin model checker. docs/guards.md says what is left out.
 *
 * One STEP is one transaction or one system call, and before each a process may be killed, or end with an error.
 * -DOFF_NAME takes one guard out. Comments name the code that each part stands for. */

/* TRIES, APPROVERS, FAULTS and EVENTS bound the search, and are given with -D. */
#ifdef ASKING       /* every try needs a yes, and what it names may change meanwhile */
#define FILES 1
#else               /* every try is allowed, and all write the same files */
#define FILES 2
#endif

#define NOBODY 255
#define NEW(a) (a + 1)          /* what action a writes. Files start as 0. */
#define GONE 9                  /* edits count up from here */
#define SLOT(a) slot[a * FILES + f]
#define BEFORE(a) before[a * FILES + f]
#define APPLIED(a) applied[a * FILES + f]       /* Swap.is_applied, which goes by inodes */
#define EACH_FILE for (f : 0 .. FILES - 1)
#define STEP(what) if :: atomic { what } :: atomic { faults > 0; faults--; goto dead } fi
#define LAST (TRIES - 1)        /* of at most three */
#define PICK(is) if :: is(0) -> a = 0 :: is(TRIES / 2) -> a = TRIES / 2 :: is(LAST) -> a = LAST fi
#define IS_PENDING(a) (row[a] == asked || row[a] == approved || row[a] == held)
#define IS_UNFINISHED(a) (row[a] == running || journal[a])
#define LOCALS byte a, b, f, q; bool ok, edited, keep_edits, is_approved, was_running

#ifdef OFF_COMPARE_AND_SWAP
#define STILL(a, old) true
#else
#define STILL(a, old) (row[a] == old)   /* actions.advance */
#endif

#ifdef OFF_FINGERPRINT
#define IS_SAME(a, b) true
#else
#define IS_SAME(a, b) (fingerprint[a] == fingerprint[b])
#endif

#ifdef OFF_HALT
#define NOT_HALTED true
#else
#define NOT_HALTED (!halted)            /* admit._insert_unless_stopped */
#endif

#ifdef OFF_EXPIRY
#define NOT_LAPSED(q) true
#else
#define NOT_LAPSED(q) (!lapsed[q])      /* Question.use */
#endif

mtype = { asked, approved, used, rejected, running, held, committed, failed };

/* The store */
mtype row[TRIES];
bit fingerprint[TRIES];
bool halted, lapsed[TRIES];

/* The disk, and the locks that end with their process */
byte file[FILES], slot[TRIES * FILES], before[TRIES * FILES], rescued[FILES];
bool journal[TRIES], applied[TRIES * FILES];
bit script;
byte lock = NOBODY, occupant[TRIES] = NOBODY;

/* Only for the properties */
byte expected[FILES], seen[TRIES * FILES], faults = FAULTS;
bool by_another[TRIES], spent[TRIES];

inline let_go() {
    atomic {
        if :: lock == _pid -> lock = NOBODY :: else fi;
        for (b : 0 .. LAST) { if :: occupant[b] == _pid -> occupant[b] = NOBODY :: else fi };
        a = 0; b = 0; f = 0; q = 0; ok = 0; edited = 0; is_approved = 0; was_running = 0
    }
}

/* Swap.apply and Swap.revert */
inline swap(x) { q = file[f]; file[f] = SLOT(x); SLOT(x) = q; q = 0; APPLIED(x) = !APPLIED(x) }

inline discard(x) { EACH_FILE { SLOT(x) = GONE }; f = 0 }

/* landing._fail */
inline fail(x) {
    STEP(ok = (row[x] == running || row[x] == held); if :: ok -> row[x] = failed :: else fi);
    if :: ok -> STEP(discard(x)) :: else fi
}

/* Landing.roll_back. A RecoveryError ends the process, and leaves the journal. */
inline roll_back(x) {
    atomic { edited = false; f = FILES };
    do
    :: atomic { f > 0; f--; ok = true };
       if
       :: APPLIED(x) ->
          STEP(ok = (SLOT(x) != GONE && file[f] == NEW(x)));            /* _can_revert */
          if
          :: ok ->
             STEP(swap(x));
#ifndef OFF_CHECK_AFTER_REVERT
             STEP(ok = (SLOT(x) == NEW(x)));                            /* _took_an_edit */
             if :: !ok -> STEP(swap(x)) :: else fi
#endif
          :: else
          fi
#ifndef OFF_CHECK_OF_EARLIER_REVERT
       :: !APPLIED(x) -> ok = (SLOT(x) <= GONE)                         /* by a process that died before it looked */
#endif
       :: else
       fi;
       if :: ok :: !ok && keep_edits -> edited = true :: !ok && !keep_edits -> goto dead fi
    :: else -> break
    od;
    if
    :: edited ->                                                        /* Landing._rescue */
       EACH_FILE {
           STEP(if :: SLOT(x) > GONE -> rescued[f] = SLOT(x) :: else fi;
                if :: APPLIED(x) || SLOT(x) > GONE -> SLOT(x) = GONE :: else fi)
       }
    :: else
    fi;
    STEP(journal[x] = false; f = 0);
    if :: edited -> fail(x) :: else fi
}

/* landing._settle */
inline settle(x) {
    if
#ifndef OFF_STORE_DECIDES
    :: row[x] == committed -> STEP(journal[x] = false)
#endif
    :: else -> roll_back(x)
    fi
}

/* landing.exclusive */
inline exclusive() {
#ifdef OFF_LOCK
    STEP(lock = _pid);
#else
    STEP(lock == NOBODY; lock = _pid);
#endif
    do
    :: atomic { b < TRIES && !journal[b]; b++ }
    :: b < TRIES && journal[b] -> settle(b)
    :: atomic { b == TRIES; b = 0; break }
    od
}

inline commit() {
    assert(row[a] == running || row[a] == held);    /* it lands once, and never after a no */
    row[a] = committed;
    EACH_FILE { if :: expected[f] == seen[a * FILES + f] -> expected[f] = NEW(a) :: else fi };
    f = 0
}

/* landing.land and Landing.apply. Afterwards the row says whether it has landed. */
inline land(state) {
    /* Stage.check_intact, then rebase */
#ifdef OFF_REBASE
    STEP(EACH_FILE { BEFORE(a) = file[f] });
#endif
    STEP(ok = true; EACH_FILE { ok = (ok && (state == running || SLOT(a) == NEW(a)) && file[f] == BEFORE(a)) }; f = 0);
    if
    :: ok ->
#ifndef OFF_JOURNAL
       STEP(journal[a] = true);
#endif
       do
       :: ok && f < FILES ->
          STEP(swap(a));
#ifndef OFF_CHECK_AFTER_SWAP
          STEP(ok = (SLOT(a) == BEFORE(a)));
#endif
          f++
       :: else -> break
       od;
       /* The record. It may fail, and be durable or not: either way, the store is asked. */
       if
       :: ok -> STEP(if :: STILL(a, state) -> commit() :: else fi)
       :: atomic { ok && faults > 0; faults-- }
       :: !ok
       fi;
       settle(a)
    :: else
    fi
}

/* actions.open_question */
inline open_question() {
    q = NOBODY;
    for (b : 0 .. LAST) {
        if
        :: (row[b] == asked || row[b] == approved) && !lapsed[b] && IS_SAME(a, b) ->
           q = b; is_approved = (row[b] == approved)
        :: else
        fi
    };
    b = 0
}

inline ask() {
    for (b : 0 .. LAST) {                          /* no question is open twice */
        assert(row[b] != asked || lapsed[b] || fingerprint[b] != fingerprint[a])
    };
    row[a] = asked; b = 0
}

inline use() {
    assert(by_another[q] && !spent[q] && row[q] != rejected && !lapsed[q] && !halted);
    assert(fingerprint[q] == fingerprint[a]);
    spent[q] = true; row[q] = used; row[a] = running
}

/* Admission.record: reads, then a transaction that checks what was read. Ends a try that may not run. */
inline admit() {
    atomic { fingerprint[a] = script };
    do
    :: STEP(ok = !halted; open_question());
       if
       :: !ok -> goto dead
       :: ok && q == NOBODY ->
#ifdef OFF_ASKED_ALREADY
          STEP(ask());
#else
          STEP(open_question(); if :: q == NOBODY -> ask() :: else fi);
#endif
          if :: q == NOBODY -> goto dead :: else fi
       :: ok && q != NOBODY && !is_approved -> goto dead    /* a repeat */
       :: ok && q != NOBODY && is_approved ->
          STEP(ok = (STILL(q, approved) && NOT_HALTED && NOT_LAPSED(q)); if :: ok -> use() :: else fi);
          if :: ok -> break :: else fi
       fi
    od;
    q = 0
}

/* run._run_staged and Ending */
proctype proposer(byte id) {
    LOCALS;
    atomic {
        a = id;
#ifndef OFF_OCCUPY
        occupant[a] = _pid
#endif
    };
#ifdef ASKING
    admit();
#elif !defined(OFF_INTENT)
    STEP(row[a] = running);
#endif
    STEP(assert(row[a] == running);                     /* nothing runs unrecorded */
         EACH_FILE { BEFORE(a) = file[f]; seen[a * FILES + f] = file[f]; SLOT(a) = NEW(a) };
         f = 0);
    exclusive();
    if :: land(running) :: skip /* the policy holds it */ fi;
    if
    :: row[a] != running
    :: row[a] == running -> STEP(row[a] = held)
    :: row[a] == running && faults < FAULTS ->          /* Ending.fail, after a record that failed */
       STEP(discard(a)); STEP(if :: row[a] == running -> row[a] = failed :: else fi)
    fi;
dead:
#ifdef OFF_KEPT_FOR_RECOVERY
    if :: journal[a] -> discard(a) :: else fi;
#endif
    let_go();
end: false
}

/* review.approve, held.land_held and review.reject: one answer, to any action */
proctype approver() {
    LOCALS;
    mtype read;
end_idle:
    atomic { PICK(IS_PENDING); read = row[a] };
    if
    :: read == asked && !lapsed[a] ->
       if :: ok = true :: ok = false /* the proposer itself */ fi;
#ifndef OFF_ANOTHER_APPROVES
       if :: !ok -> goto dead :: else fi;               /* review._answerer */
#endif
       STEP(if :: STILL(a, asked) && !halted -> row[a] = approved; by_another[a] = ok :: else fi)
    :: read == held ->
       exclusive();
       STEP(ok = (STILL(a, held) && !halted));          /* the yes is recorded */
       if :: ok -> land(held) :: else fi
    :: read == asked || read == approved || read == held ->
       exclusive();
       STEP(ok = (STILL(a, read) || row[a] == approved);
            if :: ok -> assert(row[a] != committed && row[a] != used); row[a] = rejected :: else fi);
       if :: ok -> STEP(discard(a)) :: else fi
    :: else
    fi;
dead:
    atomic { let_go(); read = 0 };
end: false
}

/* landing.recover, for one action */
inline recover() {
    atomic { ok = (occupant[a] == NOBODY); if :: ok -> occupant[a] = _pid :: else fi };
    if
    :: ok ->
       exclusive();
       if :: was_running && row[a] == running -> fail(a) :: else fi;
       atomic { lock = NOBODY; occupant[a] = NOBODY }
    :: else
    fi
}

/* Any other command, since each starts with that */
proctype recovery() {
    LOCALS;
end_idle:
    atomic { PICK(IS_UNFINISHED); was_running = (row[a] == running) };
    recover();
dead:
    let_go();
end: false
}

/* Whoever takes no lock: an editor, the clock, the stop switch */
proctype world() {
    byte f, n;
    for (n : 1 .. EVENTS) {
        atomic {
            if
#ifdef ASKING
            :: script = !script
            :: halted = !halted
            :: select (f : 0 .. LAST); lapsed[f] = (row[f] == asked || row[f] == approved)
#else
            :: select (f : 0 .. FILES - 1); file[f] = GONE + n; expected[f] = GONE + n
#endif
            fi;
            f = 0
        }
    };
end: false
}

/* All or nothing: unless a landing is under way, each file holds the last edit or the last recorded landing. */
#define IS_RIGHT(f) (file[f] == expected[f] || (expected[f] > GONE && rescued[f] == expected[f]))
#define IS_QUIET (lock == NOBODY && !journal[0] && !journal[TRIES / 2] && !journal[LAST])
active proctype all_or_nothing() {
end: atomic { IS_QUIET && !(IS_RIGHT(0) && IS_RIGHT(FILES - 1)) -> assert(false) }
}

init {
    LOCALS;
    atomic {
        for (a : 0 .. LAST) { run proposer(a) };
        for (a : 1 .. APPROVERS) { run approver() };
        run recovery();
        run world()
    };
    /* Whatever has happened, one `recover --keep-edits` leaves nothing half done. */
    atomic {
        timeout;
        assert(lock == NOBODY);
        faults = 0; keep_edits = true;
        for (a : 0 .. LAST) {
            was_running = (row[a] == running);
            if :: IS_UNFINISHED(a) -> recover() :: else fi
        };
dead:   for (a : 0 .. LAST) { assert(!IS_UNFINISHED(a)) }
    }
}
