// Lets g++ compile a .cu file, and runs its kernels one block at a time. Each thread is a fiber that
// runs until it must wait for others, so a missing barrier reads what has not been written yet.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;

template <typename To, typename From> static To same_bits(From from) {
  To to = {};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
#define __int_as_float same_bits<float, int>
#define __float_as_int same_bits<int, float>
#define __double_as_longlong same_bits<long long, double>
#define __longlong_as_double same_bits<double, long long>
#define __popc __builtin_popcount
#define cospi(x) cos(M_PI * (x))
#define sinpi(x) sin(M_PI * (x))

// The only inline PTX converts `value` to `result`, between float32 and float16.
static void convert(float& result, unsigned short value) { result = same_bits<_Float16>(value); }
static void convert(unsigned short& result, float value) { result = same_bits<unsigned short>((_Float16)value); }
#define asm(...) convert(result, value)

template <typename N> void atomicMin(N* at, N value) { *at = value < *at ? value : *at; }
template <typename N> void atomicMax(N* at, N value) { *at = value > *at ? value : *at; }
template <typename N> void atomicAdd(N* at, N value) { *at += value; }

namespace {

struct Launch {
  virtual void run_thread() = 0;
  virtual ~Launch() {}
};

struct Barrier { unsigned arrived, round; };
// Where a fiber or the scheduler goes on. Unlike swapcontext, a switch makes no system call.
struct Context { void* buffer[5]; };
[[gnu::noipa, gnu::no_sanitize_address]] void jump(Context& to) { __builtin_longjmp(to.buffer, 1); }
[[gnu::noipa]] void switch_to(Context& from, Context& to) {
  if (!__builtin_setjmp(from.buffer)) jump(to);
}

struct Fiber {
  Context context;
  Barrier* waits_at;
  unsigned round, thread;
};

constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 32 << 10;
Launch* launch;
bool backwards;
unsigned started, finished, made_fibers;
Context scheduler;
// No fiber before `earliest` can go on.
Fiber fibers[MOST_THREADS], *current, *earliest;
char stacks[MOST_THREADS][STACK_BYTES];
Barrier block_barrier, warp_barriers[MOST_THREADS / 32];
// What each lane offers its warp. Rounds alternate, so a fast lane cannot overwrite what a slow one needs.
unsigned long long offered[2][MOST_THREADS];

void wait_at(Barrier& barrier, unsigned parties) {
  current->waits_at = &barrier;
  current->round = barrier.round;
  current->thread = threadIdx.x;
  if (++barrier.arrived == parties) {
    barrier = {0, barrier.round + 1};
    earliest = fibers;
  }
  switch_to(current->context, scheduler);
}

// A fiber whose thread ends takes the next one, so a kernel with no barrier needs just one.
void run_threads() {
  for (;;) {
    while (started < blockDim.x) {
      threadIdx.x = backwards ? blockDim.x - 1 - started : started;
      ++started;
      launch->run_thread();
      ++finished;
    }
    current->waits_at = nullptr;
    switch_to(current->context, scheduler);
  }
}

// A fiber is made when a block first needs it, and then serves every later block.
[[gnu::noipa]] void make_fiber() {
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stacks[made_fibers++], 0, STACK_BYTES};
  makecontext(&start, run_threads, 0);
  if (!__builtin_setjmp(scheduler.buffer)) setcontext(&start);
}

void run_block() {
  started = finished = 0;
  earliest = fibers;
  for (unsigned used = 0; finished < blockDim.x;) {
    // The earliest fiber that can go on always does, which takes each warp as far ahead as it may get.
    current = earliest;
    while (current < fibers + used && !(current->waits_at && current->waits_at->round != current->round)) ++current;
    earliest = current;
    if (current < fibers + used) {
      threadIdx.x = current->thread;
    } else if (started < blockDim.x) {
      if (used++ == made_fibers) {
        make_fiber();
        continue;
      }
    } else {
      fputs("emulator: some threads wait at a barrier that others never reach\n", stderr);
      abort();
    }
    switch_to(scheduler, current->context);
  }
}

template <typename N> const unsigned long long* exchange(N value) {
  Barrier& barrier = warp_barriers[threadIdx.x / 32];
  unsigned long long* lanes = offered[barrier.round % 2] + threadIdx.x / 32 * 32;
  lanes[threadIdx.x % 32] = same_bits<unsigned long long>(value);
  wait_at(barrier, 32);
  return lanes;
}

template <typename Call> struct Bound : Launch {
  Call call;
  Bound(Call call) : call(call) {}
  void run_thread() override { call(); }
};

// Copies the arguments, as a real launch does, reading each at the size that the kernel declares.
template <typename... Values> Launch* bind_values(void (*kernel)(Values...), Values... values) {
  return new Bound([=] { kernel(values...); });
}
template <typename... Values> Launch* bind(void (*kernel)(Values...), void** arguments) {
  Launch* bound;
  // Braces evaluate their arguments from left to right.
  struct InOrder {
    InOrder(Launch*& bound, void (*kernel)(Values...), Values... values) { bound = bind_values(kernel, values...); }
  } in_order{bound, kernel, *(Values*)*arguments++...};
  return bound;
}

}  // namespace

static void __syncthreads() { wait_at(block_barrier, blockDim.x); }
static void __syncwarp() { exchange(0); }

template <typename N> N __shfl_up_sync(unsigned, N value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return same_bits<N>(exchange(value)[lane >= distance ? lane - distance : lane]);
}
template <typename N> N __shfl_xor_sync(unsigned, N value, unsigned distance) {
  return same_bits<N>(exchange(value)[threadIdx.x % 32 ^ distance]);
}
template <typename N> unsigned __match_any_sync(unsigned, N value) {
  const unsigned long long* lanes = exchange(value);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= (unsigned)(lanes[lane] == lanes[threadIdx.x % 32]) << lane;
  return peers;
}

extern "C" void run_launch(void* bound, unsigned blocks, unsigned threads, bool in_reverse) {
  launch = (Launch*)bound;
  backwards = in_reverse;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    run_block();
  }
  delete launch;
}
