// Package released tests that the files which earlier releases wrote still open whole, and carry on
// as they did then. It holds only tests.
//
// Each folder of testdata is from one format version, and never changes. Commit f9f3f66 wrote v2,
// v2-checked has the fields that the check has added, and v3 has only converted models. The release that brings another version adds its own:
//
//	go test ./internal/released -run TestWrite -write testdata/v4
//
// The files know nodes by their names and places, so the graphs here must not change either. A new
// case gets a graph of its own.
package released
