package formats

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/ampgorgonia/amp/internal/store"
)

// readTorch reads what torch.save has written since PyTorch 1.6: a pickle, and a member for each storage.
func readTorch(r io.ReaderAt, archive *zip.Reader, folder string) (*store.File, error) {
	members := map[string]*zip.File{}
	for _, member := range archive.File {
		members[strings.TrimPrefix(member.Name, folder+"/")] = member
	}
	if members["constants.pkl"] != nil {
		return nil, errors.New("it is a TorchScript program; save the model's state_dict()")
	}
	var text, byteOrder bytes.Buffer
	for name, to := range map[string]*bytes.Buffer{"data.pkl": &text, "byteorder": &byteOrder} {
		if member := members[name]; member == nil {
			continue
		} else if member.UncompressedSize64 > maxPickle {
			return nil, errPickleTooLarge
		} else if err := copyMember(r, member)(to, 0, int64(member.UncompressedSize64)); err != nil {
			return nil, err
		}
	}
	all := storages{}
	u := newUnpickler(&text, all.named)
	root := u.next()
	if u.err != nil {
		return nil, u.err
	}
	for key, s := range all {
		member := members["data/"+key]
		if member == nil || member.UncompressedSize64 < uint64(s.size) || isImplausible(member) {
			return nil, fmt.Errorf("the storage %q is missing or truncated", key)
		}
		*s.block = block{bigEndian: byteOrder.String() == "big", isCompressed: member.Method != zip.Store, copyRange: copyMember(r, member)}
	}
	return tensorsOf(root)
}

// isImplausible reports whether a member claims more than its compressed bytes could give.
func isImplausible(member *zip.File) bool {
	const bestRatio = 1032
	return member.UncompressedSize64/bestRatio > member.CompressedSize64
}

// copyMember compares the member's checksum, unless it has none or a part can be had without the rest.
func copyMember(archive io.ReaderAt, member *zip.File) func(w io.Writer, start, n int64) error {
	dataOffset := sync.OnceValues(member.DataOffset)
	return func(w io.Writer, start, n int64) error {
		if member.Method != zip.Store || member.CRC32 != 0 && uint64(n) == member.UncompressedSize64 {
			return copyOpened(w, member.Open, start, n)
		}
		offset, err := dataOffset()
		if err != nil {
			return err
		}
		return store.CopyN(w, io.NewSectionReader(archive, offset+start, n), n)
	}
}

// legacyMagic is the number in the first pickle of the format before PyTorch 1.6. Protocols 0 and 1 have it as text.
const (
	legacyMagic     = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
	legacyMagicText = "L119547037146038801333356L"
)

// readLegacyTorch reads five pickles, and then each storage after its count.
func readLegacyTorch(r io.ReaderAt, size int64) (*store.File, error) {
	const root, keys, countSize = 3, 4, 8
	var pickles [5]any
	all := storages{}
	u := newUnpickler(io.NewSectionReader(r, 0, size), all.named)
	for i := range pickles {
		pickles[i] = u.next()
	}
	if u.err != nil {
		return nil, u.err
	}
	order, _ := itemsOf(pickles[keys])
	if len(order) != len(all) {
		return nil, errors.New("its list of storages is malformed")
	}
	offset := u.offset
	for _, key := range order {
		s, first := all[keyText(key, false)], offset+countSize
		if s == nil || s.copyRange != nil || s.size > size-first {
			return nil, fmt.Errorf("the storage %.100q is missing or truncated", keyText(key, false))
		}
		s.lieAt(r, first)
		offset = first + s.size
	}
	return tensorsOf(pickles[root])
}
