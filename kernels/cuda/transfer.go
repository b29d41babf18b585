package cuda

import (
	"fmt"
	"unsafe"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// The staging memory grows between these sizes, until a run's copies need no wait between them.
const minStaging, maxStaging = 1 << 20, 128 << 20

// arrival is a download that is waiting in the staging memory.
type arrival struct{ to, from []byte }

// pinned returns memory of the host's that the GPU can reach, at the same address.
func (d *device) pinned(size int) ([]byte, error) {
	var data unsafe.Pointer
	err := d.alone(func() error {
		return d.check(fmt.Sprintf("pinning %.1f MB of the host's memory", float64(size)/1e6), d.MemHostAlloc(&data, uintptr(size), hostAllocDeviceMap))
	})
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(data), size), nil
}

// unpin takes memory that no queued work uses, or nil.
func (d *device) unpin(data []byte) {
	if data != nil {
		d.fail(d.alone(func() error { return d.check("freeing memory", d.MemFreeHost(unsafe.Pointer(&data[0]))) }))
	}
}

// stage returns staging memory that lasts until the queued work has ended, or nil after a failure.
func (d *device) stage(size int) []byte {
	if needed := d.staged + size; needed > len(d.staging) {
		d.finish()
		if len(d.staging) < maxStaging {
			d.unpin(d.staging)
			var err error
			d.staging, err = d.pinned(min(max(2*needed, minStaging), maxStaging))
			d.fail(err)
		}
	}
	if d.failure != nil {
		return nil
	}
	stretch := d.staging[d.staged:][:size]
	d.staged += ceilDiv(size, mem.Alignment) * mem.Alignment
	return stretch
}

// transfer stages all from the first part to the last, in as few stretches as can be. It calls pair for
// each part's bytes and their place in a stretch, and then move for the stretch.
func (d *device) transfer(parts []kernel.Part, pair func(host, staged []byte), move func(offset int, staged []byte)) {
	if len(parts) == 0 {
		return
	}
	last := parts[len(parts)-1]
	for start, end := parts[0].Offset, last.Offset+len(last.Host); start < end; start += maxStaging {
		staged := d.stage(min(maxStaging, end-start))
		if staged == nil {
			return
		}
		for _, part := range parts {
			from, to := max(part.Offset, start), min(part.Offset+len(part.Host), start+len(staged))
			if from < to {
				pair(part.Host[from-part.Offset:to-part.Offset], staged[from-start:to-start])
			}
		}
		move(start, staged)
	}
}

func (d *device) UploadParts(dst mem.Buffer, parts []kernel.Part) {
	d.transfer(parts, func(host, staged []byte) { copy(staged, host) }, func(offset int, staged []byte) {
		d.queue("copying to the GPU", func() int32 {
			return d.MemcpyHtoD(at(dst)+address(offset), unsafe.Pointer(&staged[0]), uintptr(len(staged)), d.stream)
		})
	})
}

func (d *device) DownloadParts(parts []kernel.Part, src mem.Buffer) {
	d.transfer(parts, func(host, staged []byte) { d.arrivals = append(d.arrivals, arrival{host, staged}) }, func(offset int, staged []byte) {
		d.queue("copying from the GPU", func() int32 {
			return d.MemcpyDtoH(unsafe.Pointer(&staged[0]), at(src)+address(offset), uintptr(len(staged)), d.stream)
		})
	})
}

func (d *device) Upload(dst, host mem.Buffer) {
	d.UploadParts(dst, []kernel.Part{{Host: unsafe.Slice((*byte)(host.Data), dst.Size())}})
}

func (d *device) Download(host, src mem.Buffer) {
	d.DownloadParts([]kernel.Part{{Host: unsafe.Slice((*byte)(host.Data), src.Size())}}, src)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
