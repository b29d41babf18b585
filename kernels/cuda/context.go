package cuda

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/library"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/nvrtc"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// context is what the devices of one GPU share. Nothing in it is ever freed: making it takes a good part
// of a second, and destroying a handle of cuBLAS waits for the whole GPU.
type context struct {
	*driver
	blas
	compiler nvrtc.Compiler
	cache    *nvrtc.Cache
	handle   handle
	// target is what the compiler makes.
	target string

	// capturing is held for reading during a capture. A call that may wait for the whole GPU would break
	// that, so it holds it for writing.
	capturing sync.RWMutex

	mutex sync.Mutex
	// functions is the loaded kernels, by their source.
	functions map[[sha256.Size]byte]func() (handle, error)
	idle      []*lane
}

// lane is what a device has for itself while it is open.
type lane struct {
	stream, cublas handle
	// staging is pinned memory, through which all copies go.
	staging []byte
}

var primary struct {
	sync.Mutex
	contexts map[int32]*context
}

func primaryContext(c card) (*context, error) {
	primary.Lock()
	defer primary.Unlock()
	if known := primary.contexts[c.id]; known != nil {
		return known, nil
	}
	made, err := newContext(c)
	if err != nil {
		return nil, err
	}
	if err := made.check("making a context", made.PrimaryCtxRetain(&made.handle, c.id)); err != nil {
		return nil, err
	}
	if primary.contexts == nil {
		primary.contexts = map[int32]*context{}
	}
	primary.contexts[c.id] = made
	return made, nil
}

// newContext loads the libraries, and leaves the handle to the caller.
func newContext(gpu card) (c *context, err error) {
	c = &context{cache: nvrtc.UsersCache(), functions: map[[sha256.Size]byte]func() (handle, error){}}
	if c.driver, err = loadDriver(); err != nil {
		return nil, err
	}
	var version int32
	if err := c.check("asking for the driver's version", c.GetVersion(&version)); err != nil {
		return nil, err
	}
	versions := []int{13, 12}
	switch {
	case version < 12000:
		return nil, fmt.Errorf("cuda: the driver is for CUDA %d.%d, but 12 or later is needed", version/1000, version%1000/10)
	case version < 13000 || gpu.capability() < 75: // CUDA 13 has dropped Volta
		versions = []int{12}
	}
	err = errors.Join(library.Blas.Find(&c.blas, versions...), library.NVRTC.Find(&c.compiler, versions...))
	if err == nil {
		c.target, err = c.compiler.Target(gpu.capability())
	}
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	return c, nil
}

// current runs f with the context current. That belongs to a thread, and goroutines move.
func (c *context) current(f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.check("entering the context", c.CtxPush(c.handle)); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, c.check("leaving the context", c.CtxPop(new(handle)))) }()
	return f()
}

// alone is current for calls that may wait for the whole GPU.
func (c *context) alone(f func() error) error {
	c.capturing.Lock()
	defer c.capturing.Unlock()
	return c.current(f)
}

func (c *context) open(gpu card) (kernel.Device, error) {
	d := &device{card: gpu, context: c}
	c.mutex.Lock()
	if last := len(c.idle) - 1; last >= 0 {
		d.lane, c.idle = c.idle[last], c.idle[:last]
	}
	c.mutex.Unlock()
	if d.lane == nil {
		d.lane = new(lane)
		if err := c.alone(func() error { return c.start(d.lane) }); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (c *context) start(l *lane) error {
	// This is what NVIDIA recommends for the H100, and more than older cards need. With its own
	// workspace, cuBLAS allocates nothing while a graph is captured.
	const workspaceSize = 32 << 20
	var workspace address
	if err := c.check("allocating for cuBLAS", c.MemAlloc(&workspace, workspaceSize)); err != nil {
		return err
	}
	err := checkBlas("starting cuBLAS", c.BlasCreate(&l.cublas))
	if err == nil {
		err = c.check("making a stream", c.StreamCreate(&l.stream, streamNonBlocking))
	}
	if err != nil {
		return errors.Join(err, c.check("freeing memory", c.MemFree(workspace)))
	}
	// Setting the stream resets the workspace, so it comes first.
	return checkBlas("configuring cuBLAS", cmp.Or(c.BlasSetStream(l.cublas, l.stream), c.BlasSetWorkspace(l.cublas, workspace, workspaceSize),
		c.BlasSetMathMode(l.cublas, disallowReducedPrecisionReduction)))
}

func (c *context) release(l *lane) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.idle = append(c.idle, l)
}

// compilers bounds the compilations that run at once.
var compilers = make(chan struct{}, runtime.NumCPU())

// function starts to compile a source, unless that has been done, and returns a way to wait for it.
func (c *context) function(text string) func() (handle, error) {
	key := sha256.Sum256([]byte(text))
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.functions[key] != nil {
		return c.functions[key]
	}
	wait := sync.OnceValues(func() (handle, error) {
		function, err := c.load(text)
		if err != nil { // such as a lack of memory, which may pass
			c.mutex.Lock()
			defer c.mutex.Unlock()
			delete(c.functions, key)
		}
		return function, err
	})
	c.functions[key] = wait
	go func() { _, _ = wait() }() // the caller gets the results
	return wait
}

func (c *context) load(text string) (function handle, err error) {
	compilers <- struct{}{}
	image, err := c.cache.Compile(&c.compiler, text, c.target)
	<-compilers
	if err != nil {
		return 0, fmt.Errorf("cuda: %w", err)
	}
	err = c.alone(func() error {
		var module handle
		if err := c.check("loading a kernel", c.ModuleLoadData(&module, &image[0])); err != nil {
			return err
		}
		return c.check("finding a kernel", c.ModuleGetFunction(&function, module, source.Entry))
	})
	return function, err
}
