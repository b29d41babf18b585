// Command serve opens a converted model, and answers JSON requests of any batch size on loopback.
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
	limit = flag.Int64("limit", 8<<20, "the most `bytes` in a request")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: serve [-port N] [-limit BYTES] MODEL.safetensors")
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
	server := &http.Server{Handler: newHandler(model, *limit), ReadTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}
