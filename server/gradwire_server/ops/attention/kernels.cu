// A block takes tiles of 64 queries by 64 keys, and a thread holds 4 x 4 of their elements. Each
// result belongs to one thread, which adds to it in a fixed order. cuda.py appends the Recipe.

constexpr int TILE = 64, SIDE = 16, EACH = TILE / SIDE;
// The table's columns, as in kernels.py.
constexpr int DEPTH_LENGTH = 1, ALONG_DEPTH = 2, ALONG_QUERIES = 3, ALONG_KEYS = 4, ALONG_BATCH = 5, TABLE_WIDTH = 11;

#define EACH_OF(index) _Pragma("unroll") for (int index = 0; index < EACH; ++index)

struct Square { T at[EACH][EACH]; };
// A strip of each of a product's factors. The odd pitch spreads a column over the banks.
struct Strips { T left[SIDE][TILE + 1], right[SIDE][TILE + 1]; };

__device__ inline int down(int row) { return threadIdx.x / SIDE + row * SIDE; }
__device__ inline int along(int column) { return threadIdx.x % SIDE + column * SIDE; }
__device__ inline T lowest() { return __int_as_float(0xFF800000); }
// What is taken off a row's scores. A row that is masked so far must not turn NaN yet.
__device__ inline T shift(T peak) { return peak == lowest() ? 0 : peak; }

// Joins the values of the threads that share a query.
template <typename Join> __device__ inline T over_keys(T value, Join join) {
  for (int distance = SIDE / 2; distance; distance /= 2) value = join(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}
__device__ inline T sum_over_keys(T value) { return over_keys(value, [](T a, T b) { return a + b; }); }

struct Tile {
  const i64* table;
  // Where each view's part of this square starts.
  i64* starts;
  Strips* strips;
  i64 first_query, first_key;

  __device__ i64 of(int view, int column) const { return table[(1 + view) * TABLE_WIDTH + column]; }
  __device__ i64 queries() const { return table[ALONG_QUERIES]; }
  __device__ i64 keys() const { return table[ALONG_KEYS]; }
  __device__ bool has_key(int column) const { return first_key + along(column) < keys(); }

  __device__ void locate(int views, i64 square) const {
    __syncthreads();
    for (int view = threadIdx.x; view < views; view += BLOCK) {
      i64 start = 0, rest = square;
      for (int axis = ALONG_BATCH; axis < TABLE_WIDTH; rest /= table[axis++]) start += rest % table[axis] * of(view, axis);
      starts[view] = start;
    }
    __syncthreads();
  }

  // The last query and the last key stand in for those after them.
  __device__ i64 place(int view, int row, int column) const {
    const i64 query = smaller(first_query + down(row), queries() - 1), key = smaller(first_key + along(column), keys() - 1);
    return starts[view] + query * of(view, ALONG_QUERIES) + key * of(view, ALONG_KEYS);
  }

  __device__ void add_strips(Square& sums) const {
    __syncthreads();
    for (int inner = 0; inner < SIDE; ++inner) {
      EACH_OF(row) EACH_OF(column) {
        sums.at[row][column] = fma(strips->left[inner][down(row)], strips->right[inner][along(column)], sums.at[row][column]);
      }
    }
    __syncthreads();
  }

  template <typename Scale>
  __device__ Square source(const T* by_query, int query_view, const T* by_key, int key_view, Scale scale) const {
    Square sums = {};
    const i64 depth = of(key_view, DEPTH_LENGTH);
    for (i64 inner = along(0); inner - along(0) < depth; inner += SIDE) {
      EACH_OF(row) {
        const i64 key = smaller(first_key + down(row), keys() - 1);
        const i64 left = place(query_view, row, 0) + inner * of(query_view, ALONG_DEPTH);
        const i64 right = starts[key_view] + key * of(key_view, ALONG_KEYS) + inner * of(key_view, ALONG_DEPTH);
        strips->left[along(0)][down(row)] = inner < depth ? scale(by_query[left]) : 0;
        strips->right[along(0)][down(row)] = inner < depth ? by_key[right] : 0;
      }
      add_strips(sums);
    }
    return sums;
  }

  template <bool BY_KEY, typename Scale>
  __device__ void sink(const Square& weights, const T* factor, int factor_view, T* result, int result_view, Scale scale) const {
    constexpr int KEPT = BY_KEY ? ALONG_KEYS : ALONG_QUERIES, INNER = BY_KEY ? ALONG_QUERIES : ALONG_KEYS;
    const i64 first_kept = BY_KEY ? first_key : first_query, first_inner = BY_KEY ? first_query : first_key;
    const i64 depth = of(factor_view, DEPTH_LENGTH), inners = table[INNER] - first_inner;
    for (i64 first = 0; first < depth; first += TILE) {
      Square sums = {};
      EACH_OF(strip) {
        if (strip * SIDE >= inners) break;
        const i64 start = starts[factor_view] + (first_inner + down(strip)) * of(factor_view, INNER);
        EACH_OF(at) {
          if (BY_KEY) strips->left[down(0)][along(at)] = down(strip) < inners ? weights.at[strip][at] : 0;
          else strips->left[along(0)][down(at)] = along(strip) < inners ? weights.at[at][strip] : 0;
          const bool is_inside = down(strip) < inners && first + along(at) < depth;
          strips->right[down(0)][along(at)] = is_inside ? factor[start + (first + along(at)) * of(factor_view, ALONG_DEPTH)] : 0;
        }
        add_strips(sums);
      }
      EACH_OF(row) EACH_OF(column) {
        const i64 kept = first_kept + down(row), deep = first + along(column);
        if (kept >= table[KEPT] || deep >= depth) continue;
        T& sum = result[starts[result_view] + kept * of(result_view, KEPT) + deep * of(result_view, ALONG_DEPTH)];
        sum = (BY_KEY || first_key ? sum : 0) + scale(sums.at[row][column]);
      }
    }
  }
};

// What a tile needs to know of each of a thread's queries.
struct Row { T shift, share, sum; };

template <typename Recipe>
__device__ inline T softmax_at(const Recipe& recipe, const Tile& tile, const Square* sources, const Row* rows, int row, int column) {
  return exp(recipe.logit(tile, sources, row, column) - rows[row].shift) * rows[row].share;
}

template <typename Recipe> __device__ inline void find_statistics(const Recipe& recipe, Tile& tile, Row* rows) {
  T peaks[EACH], totals[EACH];
  EACH_OF(row) peaks[row] = lowest(), totals[row] = 0;
  for (tile.first_key = 0; tile.first_key < tile.keys(); tile.first_key += TILE) {
    Square sources[Recipe::SOURCES];
    recipe.multiply_sources(tile, sources);
    EACH_OF(row) {
      T logits[EACH], peak = peaks[row], total = 0;
      EACH_OF(column) {
        logits[column] = tile.has_key(column) ? recipe.logit(tile, sources, row, column) : lowest();
        peak = larger(peak, logits[column]);
      }
      EACH_OF(column) total += exp(logits[column] - shift(peak));
      totals[row] = totals[row] * exp(peaks[row] - shift(peak)) + total;
      peaks[row] = peak;
    }
  }
  EACH_OF(row) {
    rows[row].shift = shift(over_keys(peaks[row], [](T a, T b) { return larger(a, b); }));
    rows[row].share = 1 / sum_over_keys(totals[row] * exp(peaks[row] - rows[row].shift));
  }
}

template <typename Recipe> __device__ inline void find_sums(const Recipe& recipe, Tile& tile, Row* rows) {
  for (tile.first_key = 0; tile.first_key < tile.keys(); tile.first_key += TILE) {
    Square sources[Recipe::SOURCES];
    recipe.multiply_sources(tile, sources);
    EACH_OF(row) EACH_OF(column) {
      const T softmax = softmax_at(recipe, tile, sources, rows, row, column);
      if (tile.has_key(column)) rows[row].sum += recipe.term(tile, sources, row, column, softmax);
    }
  }
  EACH_OF(row) rows[row].sum = sum_over_keys(rows[row].sum);
}

template <bool BY_KEY, typename Recipe> __device__ inline void add_tile(const Recipe& recipe, const Tile& tile, const Row* rows) {
  Square sources[Recipe::SOURCES], weights[Recipe::SINKS];
  recipe.multiply_sources(tile, sources);
  EACH_OF(row) EACH_OF(column) {
    recipe.weigh(tile, sources, row, column, softmax_at(recipe, tile, sources, rows, row, column), rows[row].sum, weights);
  }
  if (BY_KEY) recipe.multiply_by_key(tile, weights);
  else recipe.multiply_by_query(tile, weights);
}

// The statistics are the last view. `sums` is laid out like one row of them.
template <typename Recipe> __device__ inline void attend_by_query(const Recipe& recipe, const i64* table, T* statistics, T* sums) {
  __shared__ i64 starts[Recipe::VIEWS];
  __shared__ Strips strips;
  constexpr int LAST = Recipe::VIEWS - 1;
  const i64 tiles = (table[ALONG_QUERIES] + TILE - 1) / TILE;
  Tile tile = {table, starts, &strips, blockIdx.x % tiles * TILE, 0};
  tile.locate(Recipe::VIEWS, blockIdx.x / tiles);
  T* const shares = statistics + tile.of(LAST, ALONG_DEPTH);
  Row rows[EACH] = {};
  if (Recipe::IS_BACKWARD) {
    EACH_OF(row) rows[row] = {statistics[tile.place(LAST, row, 0)], shares[tile.place(LAST, row, 0)], 0};
    if (sums) find_sums(recipe, tile, rows);
  } else {
    find_statistics(recipe, tile, rows);
  }
  EACH_OF(row) {
    if (along(0) || tile.first_query + down(row) >= tile.queries()) continue;
    const i64 at = tile.place(LAST, row, 0);
    if (sums) sums[at] = rows[row].sum;
    if (!Recipe::IS_BACKWARD) statistics[at] = rows[row].shift, shares[at] = rows[row].share;
  }
  if (!Recipe::HAS_SINK_BY_QUERY) return;
  for (tile.first_key = 0; tile.first_key < tile.keys(); tile.first_key += TILE) add_tile<false>(recipe, tile, rows);
}

// A block takes some keys past every query of the `in_group` squares that add to the same results.
template <typename Recipe>
__device__ inline void attend_by_key(const Recipe& recipe, const i64* table, const T* statistics, const T* sums, i64 in_group) {
  __shared__ i64 starts[Recipe::VIEWS];
  __shared__ Strips strips;
  constexpr int LAST = Recipe::VIEWS - 1;
  const i64 tiles = (table[ALONG_KEYS] + TILE - 1) / TILE;
  Tile tile = {table, starts, &strips, 0, blockIdx.x % tiles * TILE};
  for (i64 square = 0; square < in_group; ++square) {
    tile.locate(Recipe::VIEWS, blockIdx.x / tiles * in_group + square);
    for (tile.first_query = 0; tile.first_query < tile.queries(); tile.first_query += TILE) {
      Row rows[EACH];
      EACH_OF(row) {
        const i64 at = tile.place(LAST, row, 0);
        rows[row] = {statistics[at], statistics[at + tile.of(LAST, ALONG_DEPTH)], sums ? sums[at] : 0};
      }
      add_tile<true>(recipe, tile, rows);
    }
  }
}
