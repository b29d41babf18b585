// The race detector. -fsanitize=thread makes a kernel report each access, and these hooks stand in for
// that sanitiser's own. Two threads may touch a byte only if both read it, or if they are in one block
// with a barrier between them.
namespace {
const bool findsRaces = getenv("STANDIN_RACES");

struct Touch {
  unsigned epoch;
  unsigned short interval, thread;
};
const unsigned short SEVERAL = 0xffff;

struct Shadow {
  Touch write, read;
  // readElsewhere is the launch in which an earlier block has read the byte.
  unsigned readElsewhere;
};
Shadow *deviceShadows = findsRaces ? reserve<Shadow>(ARENA, PROT_READ | PROT_WRITE) : nullptr;
std::unordered_map<const char *, Shadow> sharedShadows;

void touch(Shadow &s, bool writes, bool shared) {
  const Touch now = {epoch, (unsigned short)interval, (unsigned short)threadIdx.x};
  auto inThisInterval = [&](Touch t) { return t.epoch == now.epoch && t.interval == now.interval; };
  auto inOtherBlock = [&](Touch t) { return !shared && t.epoch >= firstEpoch && t.epoch != now.epoch; };
  auto races = [&](Touch t) { return inOtherBlock(t) || (inThisInterval(t) && t.thread != now.thread); };
  if (races(s.write) || (writes && (races(s.read) || s.readElsewhere == firstEpoch))) failure = "a data race";
  if (shared && !writes && s.write.epoch != 0 && s.write.epoch != now.epoch) failure = "a read of shared memory that this block has not written";
  if (writes) {
    s.write = now;
    return;
  }
  if (inOtherBlock(s.read)) s.readElsewhere = firstEpoch;
  const bool several = inThisInterval(s.read) && s.read.thread != now.thread;
  s.read = now;
  if (several) s.read.thread = SEVERAL;
}

void access(const void *at, size_t size, bool writes) {
  auto in = [at](const void *start, size_t size) { return at >= start && at < (const char *)start + size; };
  const bool device = inArena(at);
  if (device && !onDevice(at, size)) failure = "an access outside any allocation";
  if (failure || in(stacks, sizeof stacks) || in(&threadIdx, sizeof threadIdx) || in(&blockIdx, sizeof blockIdx)) return;
  if (in(parameter, 8 * running->pointers)) return;
  for (const char *p = (const char *)at; p < (const char *)at + size; p++) touch(device ? deviceShadows[p - arena] : sharedShadows[p], writes, !device);
}
}

#define HOOKS(size) \
  void __tsan_read##size(void *p) { access(p, size, false); } \
  void __tsan_write##size(void *p) { access(p, size, true); }
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *p, size_t size) { access(p, size, false); }
void __tsan_write_range(void *p, size_t size) { access(p, size, true); }
void __tsan_init() {}
}
