// Checks Interlock's notes and proofs with golang.org/x/mod/sumdb.
// It reads a JSON array of cases, and writes for each "" or the reason for refusing it.
package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type Signed struct{ Note, Key string }

type Case struct {
	Signed
	Witness string   // a key that must have cosigned
	Records []string // all of them
	Record  *string  // with Index and Proof
	Index   int64
	Old     *Signed // with Proof
	Proof   []tlog.Hash
}

// cosigner is the Ed25519 form of C2SP tlog-cosignature, which package note leaves to its callers.
type cosigner struct {
	name   string
	public []byte
}

func (c cosigner) Name() string { return c.name }

func (c cosigner) KeyHash() uint32 {
	sum := sha256.Sum256(append([]byte(c.name+"\n\x04"), c.public...))
	return binary.BigEndian.Uint32(sum[:])
}

func (c cosigner) Verify(text, signature []byte) bool {
	if len(signature) != 8+ed25519.SignatureSize {
		return false
	}
	message := fmt.Sprintf("cosignature/v1\ntime %d\n%s", binary.BigEndian.Uint64(signature), text)
	return ed25519.Verify(c.public, []byte(message), signature[8:])
}

func cosigned(text, key string) error {
	parts := strings.SplitN(key, "+", 3)
	public, err := base64.StdEncoding.DecodeString(parts[2])
	if err == nil {
		_, err = note.Open([]byte(text), note.VerifierList(cosigner{parts[0], public[1:]}))
	}
	return err
}

func open(signed Signed) (tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(signed.Key)
	if err != nil {
		return
	}
	opened, err := note.Open([]byte(signed.Note), note.VerifierList(verifier))
	if err != nil {
		return
	}
	// tlog.ParseTree wants the origin of Go's own log. The other lines are the same.
	origin, rest, _ := bytes.Cut([]byte(opened.Text), []byte("\n"))
	if string(origin) != verifier.Name() {
		return tree, errors.New("the origin is not the key's name")
	}
	return tlog.ParseTree(append([]byte("go.sum database tree\n"), rest...))
}

func root(records []string) (tlog.Hash, error) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, err error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return
	})
	for index, record := range records {
		more, err := tlog.StoredHashes(int64(index), []byte(record), reader)
		if err != nil {
			return tlog.Hash{}, err
		}
		stored = append(stored, more...)
	}
	return tlog.TreeHash(int64(len(records)), reader)
}

func check(c Case) error {
	tree, err := open(c.Signed)
	switch {
	case err != nil:
		return err
	case c.Witness != "":
		return cosigned(c.Note, c.Witness)
	case c.Record != nil:
		return tlog.CheckRecord(c.Proof, tree.N, tree.Hash, c.Index, tlog.RecordHash([]byte(*c.Record)))
	case c.Old != nil:
		old, err := open(*c.Old)
		if err != nil {
			return err
		}
		return tlog.CheckTree(c.Proof, tree.N, tree.Hash, old.N, old.Hash)
	case c.Records != nil:
		hash, err := root(c.Records)
		if err == nil && (hash != tree.Hash || int64(len(c.Records)) != tree.N) {
			return errors.New("the records do not give the tree of " + strconv.FormatInt(tree.N, 10))
		}
		return err
	}
	return nil
}

func main() {
	var cases []Case
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&cases); err != nil {
		panic(err)
	}
	answers := make([]string, len(cases))
	for at, each := range cases {
		if err := check(each); err != nil {
			answers[at] = err.Error()
		}
	}
	json.NewEncoder(os.Stdout).Encode(answers)
}
