"""The messages of a link, over a pair of sockets."""

import asyncio
import socket
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, msgpack

from interlock.fleet.link import link as links
from interlock.fleet.link.dialler import pauses
from interlock.fleet.link.link import Handlers, Link, LinkLostError, RefusedError, ShutOutError
from interlock.fleet.link.strangers import Strangers, origin
from interlock.model.errors import InterlockError, LimitError


class Echo(Struct):
    data: bytes


class Other(Struct):
    pass


async def attach(end, handler=None):
    handlers = Handlers()
    if handler:
        handlers.on(Echo, handler)
    return (await asyncio.get_running_loop().create_connection(lambda: Link(handlers), sock=end))[1]


def linked(handler, test):
    """Runs `test(near, far)`, where `far` has the handler."""

    async def main():
        one, two = socket.socketpair()
        near, far = await attach(one), await attach(two, handler)
        try:
            await asyncio.wait_for(test(near, far), 30)
        finally:
            near.close(), far.close()
            await asyncio.sleep(0)

    asyncio.run(main())


def frame(kind, name, data, size=None):
    return struct.pack("!BBQI", kind, len(name), 1, len(data) if size is None else size) + name + data


def test_replies_find_their_questions_in_any_order():
    async def echo(_, message):
        await asyncio.sleep(0.02 / len(message.data))
        return message

    async def test(near, _):
        sent = [Echo(b"x" * size) for size in (1, 10, 3_000_000, 2)]
        assert await asyncio.gather(*(near.ask(each, Echo) for each in sent)) == sent

    linked(echo, test)


def test_an_error_reaches_the_asker_and_a_fault_tells_nothing():
    def fail(_, message):
        raise {b"error": InterlockError("no \udcff", hint="Later."), b"fault": KeyError("private")}[
            message.data
        ]

    async def test(near, _):
        with pytest.raises(RefusedError, match="no ") as caught:
            await near.ask(Echo(b"error"))
        assert caught.value.hint == "Later."
        with pytest.raises(RefusedError, match=r"(?m)^the other end met a fault$"):
            await near.ask(Echo(b"fault"))
        with pytest.raises(RefusedError, match="no message named 'Other'"):
            await near.ask(Other())
        with pytest.raises(LimitError):
            await near.ask(Echo(bytes(links.MOST_BYTES)))
        assert near.is_up
        near.post(Echo(b"error"))
        assert "no " in str(await near.wait())

    linked(fail, test)


def test_a_reply_of_another_type_is_refused():
    async def test(near, _):
        with pytest.raises(RefusedError, match="malformed"):
            await near.ask(Echo(b""), Echo)

    linked(lambda *_: 7, test)


def test_a_lost_link_fails_its_questions_and_lets_its_handlers_finish():
    finished = []

    async def slow(link, _):
        link.close(ShutOutError("go"))
        await asyncio.sleep(0.01)
        finished.append(True)

    async def test(near, _):
        with pytest.raises(LinkLostError, match="go"):
            await near.ask(Echo(b""))
        assert isinstance(await near.wait(), ShutOutError)
        with pytest.raises(LinkLostError):
            await near.ask(Echo(b""))
        while not finished:
            await asyncio.sleep(0.005)

    linked(slow, test)


def test_a_slow_receiver_stops_reading_and_nothing_is_lost(monkeypatch):
    monkeypatch.setattr(links, "_MOST_AT_WORK", 4)
    go, begun, taken = asyncio.Event(), [], []

    async def take(_, message):
        begun.append(message)
        await go.wait()
        taken.append(message.data[0])

    async def test(near, _):
        for number in range(200):
            near.post(Echo(bytes([number]) * 65536))
        await asyncio.sleep(0.1)
        assert len(begun) <= 4
        go.set()
        while len(taken) < 200:
            await asyncio.sleep(0.005)
        await near.ask(Echo(b"\xff"))
        assert taken == [*range(200), 255]

    linked(take, test)


def test_silence_ends_a_link_and_idleness_does_not(monkeypatch):
    monkeypatch.setattr(links, "BEAT_SECONDS", 0.01)

    async def test(near, _):
        one, two = socket.socketpair()
        with two:
            assert "silent" in str(await (await attach(one)).wait())
        await asyncio.sleep(0.05)
        assert near.is_up

    linked(None, test)


@pytest.mark.parametrize(
    "data",
    [
        frame(1, b"Echo", b"", size=links.MOST_BYTES + 1),
        frame(9, b"", b""),
        frame(1, b"\xff", b""),
        frame(1, b"Echo", b"\x81\xa1x" + b"\x91" * 100_000),
        frame(5, b"", b"\xc1"),
        b"GET / HTTP/1.1\r\n\r\n",
    ],
    ids=["too long", "kind", "name", "nested", "parting", "http"],
)
def test_a_malformed_frame_ends_the_link(data):
    async def test(_, far):
        far.data_received(data)
        assert not far.is_up

    linked(lambda *_: pytest.fail("it was handled"), test)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.binary(max_size=40), max_size=6), st.integers(1, 50))
def test_it_does_not_matter_where_the_stream_is_cut(contents, step):
    taken, stream = [], b"".join(frame(1, b"Echo", msgpack.encode(Echo(each))) for each in contents)

    async def test(_, far):
        for start in range(0, len(stream), step):
            far.data_received(stream[start : start + step])

    linked(lambda _, message: taken.append(message.data), test)
    assert taken == contents


def test_pauses_grow_to_a_bound_and_differ():
    runs = [[pause for pause, _ in zip(pauses(), range(20), strict=False)] for _ in range(10)]
    assert all(run[0] <= 0.25 and 3 < run[-1] <= 15 for run in runs)
    assert len({run[-1] for run in runs}) == 10


def test_a_flood_of_strangers_shuts_out_only_its_own_origin():
    async def main():
        strangers, flood = Strangers(4), [asyncio.Future() for _ in range(4)]
        for each in flood:
            assert strangers.make_room("flood")
            strangers.add("flood", each)
        assert not strangers.make_room("flood")
        assert strangers.make_room("node")
        assert [each.cancelled() for each in flood] == [True, False, False, False]
        flood[1].set_result(None)
        await asyncio.sleep(0)
        assert len(strangers) == 2

    asyncio.run(main())
    assert origin("2001:db8::1") == origin("2001:db8::2") != origin("2001:db8:0:1::1")
