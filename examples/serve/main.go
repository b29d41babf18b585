// Command serve opens a converted model, and answers JSON requests of any size on loopback. It runs those that come at once as a batch.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/ampgorgonia/amp/casting"
)

var (
	port  = flag.Int("port", 8080, "the port on 127.0.0.1; 0 takes a free one")
	batch = flag.Int("batch", 64, "the most `rows` that requests are joined into")
	limit = flag.Int64("limit", 8<<20, "the most `bytes` in a request")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: serve [-port N] [-batch ROWS] [-limit BYTES] MODEL.safetensors")
	}
	model, err := casting.Open(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("serving on http://%s\n", listener.Addr())
	batcher := newBatcher(model, *batch)
	go batcher.work()
	server := &http.Server{Handler: newHandler(batcher, *limit), ReadTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}
