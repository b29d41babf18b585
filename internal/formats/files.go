package formats

import (
	"fmt"
	"os"
	"sync"
)

// mostOpen is how many files of a source are open at a time. A model may have more shards than a process may open.
const mostOpen = 8

// openFiles holds those that were opened last.
type openFiles struct {
	mutex  sync.Mutex
	latest []*reopenable
}

// reopenable is a file that is opened again when it is read, and must then be the same.
type reopenable struct {
	all  *openFiles
	path string
	info os.FileInfo
	open *os.File
}

func (all *openFiles) add(path string) (*reopenable, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, fmt.Errorf("%s: it is empty or not a regular file", path)
	}
	f := &reopenable{all: all, path: path}
	return f, f.reopen()
}

func (all *openFiles) closeFirst(count int) {
	for _, f := range all.latest[:count] {
		_ = f.open.Close() // it was only read
		f.open = nil
	}
	all.latest = all.latest[count:]
}

func (f *reopenable) reopen() error {
	f.all.closeFirst(max(0, len(f.all.latest)+1-mostOpen))
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && f.info != nil && (!os.SameFile(f.info, info) || !f.info.ModTime().Equal(info.ModTime())) {
		err = fmt.Errorf("%s has been replaced while it was being read", f.path)
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	f.open, f.info, f.all.latest = file, info, append(f.all.latest, f)
	return nil
}

func (f *reopenable) ReadAt(data []byte, offset int64) (int, error) {
	f.all.mutex.Lock()
	defer f.all.mutex.Unlock()
	if f.open == nil {
		if err := f.reopen(); err != nil {
			return 0, err
		}
	}
	return f.open.ReadAt(data, offset)
}
