// Streams, graphs and launches. Nothing runs before its stream is waited for.
namespace {
bool idle(const void *stream) { return is(stream, "stream") && !((Object *)stream)->capturing; }

CUresult submit(void *stream, const Work &work) {
  REQUIRE(is(stream, "stream"));
  Object *s = (Object *)stream;
  (s->capturing ? s->captured : s->work).push_back(work);
  return CUDA_SUCCESS;
}

void stillOnDevice(const void *p, size_t size) {
  if (!onDevice(p, size) && !within(pinned, p, size)) failure = "memory was freed before the work on it had ended";
}
}

extern "C" {
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING);
  return make(stream, "stream");
}
CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  REQUIRE(idle(stream));
  counts["wait"]++;
  const std::vector<Work> work = std::move(((Object *)stream)->work);
  if (work.empty()) return CUDA_SUCCESS;
  failure = dry || compileFor(work) ? nullptr : "a kernel does not compile";
  if (!dry) mprotect(arena, top, PROT_READ | PROT_WRITE);
  for (const Work &w : work) {
    for (const char *kind : w.counted) counts[kind]++;
    counts["byte"] += w.bytes;
    if (!failure && (!dry || !strcmp(w.counted[0], "download") || !strcmp(w.counted[0], "clear"))) w.run();
  }
  if (!dry) mprotect(arena, top, PROT_NONE);
  return failure ? refuse(__func__, failure, CUDA_ERROR_LAUNCH_FAILED) : CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER;
  REQUIRE(idle(stream) && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  return captures++, ((Object *)stream)->capturing = true, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER;
  REQUIRE(is(stream, "stream") && !idle(stream));
  make(graph, "graph");
  ((Object *)*graph)->work.swap(((Object *)stream)->captured);
  return captures--, ((Object *)stream)->capturing = false, CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
  ENTER;
  REQUIRE(is(graph, "graph") && flags == 0);
  make(exec, "exec");
  return ((Object *)*exec)->work = ((Object *)graph)->work, CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  ENTER;
  REQUIRE(is(exec, "exec") && idle(stream));
  if (skipsGraphs) return CUDA_SUCCESS;
  for (const Work &work : ((Object *)exec)->work) submit(stream, work);
  return counts["replay"]++, CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph, "graph"); }
CUresult cuGraphExecDestroy(CUgraphExec exec) { return destroy(exec, "exec"); }

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream, void **params, void **extra) {
  ENTER;
  REQUIRE(is(function, "module"));
  Kernel *k = &((Object *)function)->kernel;
  REQUIRE(gridX > 0 && gridX < 1u << 31 && blockX == k->threads && gridY * gridZ * blockY * blockZ == 1 && !sharedBytes && !extra);
  const std::vector<void *> pointers((void **)params[0], (void **)params[0] + k->pointers);
  const auto isNumber = [](void *p) { return size_t(p) < 1u << 31; };
  for (void *p : pointers) REQUIRE(isNumber(p) || onDevice(p, 1) || within(pinned, p, 1));
  k->large = size_t(gridX) * blockX > 20000;
  return submit(stream, {{"launch"}, k->bytes, [=] {
    for (void *p : pointers) if (!isNumber(p)) stillOnDevice(p, 1);
    runGrid(k, pointers.data(), gridX, k->waitsForOthers || findsRaces);
  }, k});
}
}
