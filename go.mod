module github.com/ampgorgonia/amp

// This line and those of all dependencies stay at 1.23 or below: they raise the user's, and from
// 1.24 on, rand.Seed does nothing.
go 1.23

require (
	github.com/chewxy/hm v1.0.0
	// Up to v0.10, purego passes 15 arguments, too few for cuBLAS. Later ones than this need Go 1.25.
	github.com/ebitengine/purego v0.11.0-alpha.5
	github.com/gofrs/flock v0.12.1
	github.com/stretchr/testify v1.11.1
	github.com/x448/float16 v0.8.4
	go4.org/unsafe/assume-no-moving-gc v0.0.0-20231121144256-b99613f794b6
	golang.org/x/sys v0.30.0
	golang.org/x/text v0.14.0
	gorgonia.org/gorgonia v0.9.16
	gorgonia.org/tensor v0.9.23
	pgregory.net/rapid v1.3.0
)

require (
	github.com/apache/arrow/go/arrow v0.0.0-20201229220542-30ce2eb5d4dc // indirect
	github.com/awalterschulze/gographviz v2.0.3+incompatible // indirect
	github.com/chewxy/math32 v1.0.8 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/gogo/protobuf v1.3.2 // indirect
	github.com/golang/protobuf v1.4.3 // indirect
	github.com/google/flatbuffers v1.12.0 // indirect
	github.com/leesper/go_rng v0.0.0-20190531154944-a612b043e353 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/rogpeppe/go-internal v1.9.0 // indirect
	github.com/xtgo/set v1.0.0 // indirect
	golang.org/x/xerrors v0.0.0-20200804184101-5ec99f83aff1 // indirect
	gonum.org/v1/gonum v0.8.2
	google.golang.org/protobuf v1.25.0
	gopkg.in/yaml.v3 v3.0.1 // indirect
	gorgonia.org/cu v0.9.3 // indirect
	gorgonia.org/dawson v1.2.0 // indirect
	gorgonia.org/vecf32 v0.9.0 // indirect
	gorgonia.org/vecf64 v0.9.0 // indirect
)
