package mpi

import (
	"bytes"
	"fmt"
)

// handle is an integer or an address, by the ABI. A register holds either.
type handle uintptr

// abi is the constants in which libraries differ.
type abi struct {
	world, byteType, errorsReturn handle
	funnelled                     int32
}

var (
	mpichABI    = abi{world: 0x44000000, byteType: 0x4c00010d, errorsReturn: 0x54000001, funnelled: 1}
	standardABI = abi{world: 0x101, byteType: 0x247, errorsReturn: 0x143, funnelled: 1024}
)

// longestText is more than any known library's limit on its version and its messages, which is 8192.
const longestText = 1 << 16

// library is the functions of MPI. Each returns an error code.
type library struct {
	abi
	file string
	// unload, unless nil, must follow finalize.
	unload func() error

	initialized     func(flag *int32) int32
	initThread      func(argc, argv uintptr, required int32, provided *int32) int32
	finalize        func() int32
	abort           func(comm handle, exitCode int32) int32
	setErrorHandler func(comm, handler handle) int32
	errorString     func(code int32, text *byte, length *int32) int32
	commRank        func(comm handle, rank *int32) int32
	commSize        func(comm handle, size *int32) int32
	test            func(request *handle, done *int32, status *[8]int64) int32
	broadcast       func(data *byte, count int32, t handle, root int32, comm handle, request *handle) int32
	allToAll        collective
	allGather       collective
}

type collective func(send *byte, sendCount int32, sendType handle, receive *byte, receiveCount int32, receiveType, comm handle, request *handle) int32

// function pairs a field of a library with its name in C.
type function struct {
	pointer any
	symbol  string
}

func (l *library) functions() []function {
	return []function{
		{&l.initialized, "MPI_Initialized"},
		{&l.initThread, "MPI_Init_thread"},
		{&l.finalize, "MPI_Finalize"},
		{&l.abort, "MPI_Abort"},
		{&l.setErrorHandler, "MPI_Comm_set_errhandler"},
		{&l.errorString, "MPI_Error_string"},
		{&l.commRank, "MPI_Comm_rank"},
		{&l.commSize, "MPI_Comm_size"},
		{&l.test, "MPI_Test"},
		{&l.broadcast, "MPI_Ibcast"},
		{&l.allToAll, "MPI_Ialltoall"},
		{&l.allGather, "MPI_Iallgather"},
	}
}

// check turns a call's code into an error, in the library's words. MPI must be running.
func (l *library) check(call string, code int32) error {
	if code == 0 {
		return nil
	}
	text := make([]byte, longestText)
	if l.errorString(code, &text[0], new(int32)) != 0 {
		return codeError(call, code)
	}
	text, _, _ = bytes.Cut(text, []byte{0})
	return fmt.Errorf("%w: %s", codeError(call, code), text)
}

func codeError(call string, code int32) error {
	return fmt.Errorf("%s gave the error code %d", call, code)
}
