// What a CUDA kernel and its launch share. It is part of every generated source, so it includes nothing.
#pragma once

namespace kw::cuda {

/// Of several, the one that the CPU would have met first is kept.
struct Fault {
  int lock;
  int site;  ///< From 1. It is 0 while nothing has failed.
  long long phase;
  long long task;
  long long values[7];
};

/// In the GPU's memory, for each stream.
struct Control {
  Fault fault;
  unsigned long long arrivals;  ///< Each barrier flips its highest bit, and leaves the others as 0.
  unsigned long long printed;   ///< Bytes.
};

/// Memory for stored tiles, and after them local tensors.
struct Pool {
  long long address;
  long long bytes;
};

/// A kernel's first parameter. The second is the packed arguments of abi::Entry.
struct Frame {
  long long control;
  long long first_phase;  ///< Later launches have greater ones.
  Pool of_grid;
  Pool of_first_block;   ///< Those of the others follow it.
  Pool log;              ///< Each entry is a site, a tensor's sizes, and its elements, padded to 8 bytes.
  long long report;      ///< A Fault in the host's memory, which gets the site, the phase and the values.
  long long first_site;  ///< It is added to the kernel's own numbers.
};

}  // namespace kw::cuda
