// What the stand-in gives to a kernel's threads. Every kernel includes it, so it includes nothing.
#pragma once

namespace stand_in {

struct Coordinates {
  unsigned x;
};
extern Coordinates thread_index, block_index, block_size, grid_size;

char* shared_memory();
/// Gives whether any thread's vote was true.
bool wait_for_block(bool vote);
/// Lets other blocks run.
void sleep();

/// Each lane of a warp gives a parcel, and gets all 32.
struct Parcel {
  unsigned words[6];
};
const Parcel* exchange(const Parcel& own);

void start_copy(void* to, const void* from, bool exists);
void commit_copies();
void await_copies(int groups_left);
void load_matrices(unsigned* to, const void* row, bool transposed);
void multiply_add_halves(float* sums, const unsigned* a, const unsigned* b, bool are_bfloat16);
void multiply_add_bytes(int* sums, const unsigned* a, const unsigned* b);

enum Factor : unsigned char { kHalf, kBfloat16, kByte };
/// One wgmma.
struct Product {
  void* sums;
  unsigned columns;
  Factor type;
  unsigned long long descriptors[2];
  bool is_transposed[2];
  bool has_words = false;  ///< Whether its first operand is these, from the four lanes that share this one's rows.
  unsigned words[4][4]{};
};
void start_product(Product product, const unsigned* words = nullptr);
void commit_products();
void await_products(int groups_left);

void open_arrivals(void* arrivals);
void close_arrivals(void* arrivals);
void expect_bytes(void* arrivals, int bytes);
void start_bulk_copy(void* to, const void* map, void* arrivals, const int* corner, unsigned rank);
void await_arrivals(void* arrivals, unsigned round);

float widen_half(unsigned bits);
/// The code in a narrower format, whose magnitude is at most `limit`.
unsigned nearest(float value, int exponent_bits, int fraction_bits, unsigned limit);

}  // namespace stand_in
