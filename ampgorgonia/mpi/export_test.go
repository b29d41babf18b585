package mpi

// SpoilByteType makes the library refuse this rank's next exchange.
func (w *World) SpoilByteType() { w.link.mpi.byteType = 0 }

// LibraryFile is what has been loaded.
func (w *World) LibraryFile() string { return w.link.mpi.file }
