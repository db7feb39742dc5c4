// Images are NHWC, and a pixel is numbered across the whole batch. Each thread writes one element, and
// gathers its terms in a fixed order.

// As in layout.py.
struct Layout {
  i64 height, width, window_height, window_width, row_stride, column_stride, row_dilation, column_dilation;
  i64 top, left, rows, columns, channels, filters, groups;

  __device__ Layout(const Axes& n)
      : height(n.at[0]), width(n.at[1]), window_height(n.at[2]), window_width(n.at[3]), row_stride(n.at[4]),
        column_stride(n.at[5]), row_dilation(n.at[6]), column_dilation(n.at[7]), top(n.at[8]), left(n.at[9]),
        rows(n.at[10]), columns(n.at[11]), channels(n.at[12]), filters(n.at[13]), groups(n.at[14]) {}
};

#define EACH_ELEMENT        \
  const Layout l(numbers);  \
  i64 i = thread_number();  \
  if (i >= size) return

// Takes the innermost place off an index. A division of 64 bits is several times as slow.
__device__ inline i64 peel(i64& index, i64 length) {
  const i64 rest = (index | length) >> 32 ? index / length : (unsigned)index / (unsigned)length;
  const i64 place = index - rest * length;
  index = rest;
  return place;
}

struct Pixel {
  i64 column, row, image;
  __device__ Pixel(i64 number, i64 rows, i64 columns)
      : column(peel(number, columns)), row(peel(number, rows)), image(number) {}
};

// The input's pixel at that place in the window of an output's pixel, or -1 in the padding.
__device__ inline i64 under(const Layout& l, Pixel at, i64 down, i64 across) {
  const i64 row = at.row * l.row_stride - l.top + down * l.row_dilation;
  const i64 column = at.column * l.column_stride - l.left + across * l.column_dilation;
  const bool inside = 0 <= row && row < l.height && 0 <= column && column < l.width;
  return inside ? (at.image * l.height + row) * l.width + column : -1;
}

// What a convolution's padding holds.
template <typename Element> __device__ inline Element padding(const Element* fill) {
  return fill ? *fill : Element();
}

// Calls visit(tap, pixel) for each window that holds a pixel of the input.
template <typename Visit> __device__ inline void each_holder(const Layout& l, Pixel at, Visit visit) {
  for (i64 down = 0; down < l.window_height; ++down) {
    i64 row = at.row + l.top - down * l.row_dilation;
    if (row < 0 || peel(row, l.row_stride) != 0 || row >= l.rows) continue;
    for (i64 across = 0; across < l.window_width; ++across) {
      i64 column = at.column + l.left - across * l.column_dilation;
      if (column < 0 || peel(column, l.column_stride) != 0 || column >= l.columns) continue;
      visit(down * l.window_width + across, (at.image * l.rows + row) * l.columns + column);
    }
  }
}

// ---- Tiles are [group, pixel from `first` on, tap, channel of the group].

template <typename Element>
__device__ inline void unfold_element(const Axes& numbers, i64 size, Element* tile, const Element* x,
                                      const Element* fill, i64 first, i64 count) {
  EACH_ELEMENT;
  const i64 each = l.channels / l.groups, channel = peel(i, each);
  const i64 across = peel(i, l.window_width), down = peel(i, l.window_height), pixel = peel(i, count);
  const i64 source = under(l, Pixel(first + pixel, l.rows, l.columns), down, across);
  tile[thread_number()] = source < 0 ? padding(fill) : x[source * l.channels + i * each + channel];
}

extern "C" __global__ void unfold(Axes numbers, i64 size, T* __restrict__ tile, const T* __restrict__ x,
                                  const T* fill, i64 first, i64 count) {
  unfold_element(numbers, size, tile, x, fill, first, count);
}

// For either type of 16 bits, whatever T is.
extern "C" __global__ void unfold_halves(Axes numbers, i64 size, Half* __restrict__ tile,
                                         const Half* __restrict__ x, const Half* fill, i64 first, i64 count) {
  unfold_element(numbers, size, tile, x, fill, first, count);
}

// Adds a tile to the elements of dx from `start` on.
extern "C" __global__ void fold(Axes numbers, i64 size, T* __restrict__ dx, const T* __restrict__ tile,
                                i64 first, i64 count, i64 start) {
  EACH_ELEMENT;
  i += start;
  const i64 each = l.channels / l.groups, channel = peel(i, each), group = peel(i, l.groups);
  const i64 taps = l.window_height * l.window_width;
  T sum = 0;
  each_holder(l, Pixel(i, l.height, l.width), [&](i64 tap, i64 pixel) {
    if (first <= pixel && pixel < first + count) {
      sum += tile[((group * count + pixel - first) * taps + tap) * each + channel];
    }
  });
  dx[start + thread_number()] += sum;
}

// ---- Depthwise convolutions. Padding is multiplied too, so that an infinity gives NaN.

extern "C" __global__ void depthwise(Axes numbers, i64 size, T* __restrict__ y, const T* __restrict__ x,
                                     const T* fill, const T* __restrict__ filter) {
  EACH_ELEMENT;
  i64 channel = peel(i, l.filters);
  filter += channel;
  peel(channel, l.filters / l.channels);
  const Pixel at(i, l.rows, l.columns);
  T sum = 0;
  for (i64 down = 0; down < l.window_height; ++down) {
    for (i64 across = 0; across < l.window_width; ++across) {
      const i64 source = under(l, at, down, across);
      const T value = source < 0 ? padding(fill) : x[source * l.channels + channel];
      sum += value * filter[(down * l.window_width + across) * l.filters];
    }
  }
  y[thread_number()] = sum;
}

extern "C" __global__ void depthwise_for_input(Axes numbers, i64 size, T* __restrict__ dx,
                                               const T* __restrict__ g, const T* __restrict__ filter) {
  EACH_ELEMENT;
  const i64 multiplier = l.filters / l.channels, first = peel(i, l.channels) * multiplier;
  T sum = 0;
  each_holder(l, Pixel(i, l.height, l.width), [&](i64 tap, i64 pixel) {
    for (i64 m = first; m < first + multiplier; ++m) sum += g[pixel * l.filters + m] * filter[tap * l.filters + m];
  });
  dx[thread_number()] = sum;
}

// `sums` is [part, tap, filter]. A part takes every parts-th pixel.
extern "C" __global__ void depthwise_for_filter(Axes numbers, i64 size, T* __restrict__ sums,
                                                const T* __restrict__ x, const T* fill, const T* __restrict__ g,
                                                i64 pixels, i64 parts) {
  EACH_ELEMENT;
  const i64 m = peel(i, l.filters), channel = m / (l.filters / l.channels);
  const i64 across = peel(i, l.window_width), down = peel(i, l.window_height);
  T sum = 0;
  for (i64 pixel = i; pixel < pixels; pixel += parts) {
    const i64 source = under(l, Pixel(pixel, l.rows, l.columns), down, across);
    sum += (source < 0 ? padding(fill) : x[source * l.channels + channel]) * g[pixel * l.filters + m];
  }
  sums[thread_number()] = sum;
}

// ---- Pools. A window may be far larger than the image, so only its part inside is walked.

struct Window {
  i64 first, rows, columns;

  __device__ Window(const Layout& l, i64 image, i64 row, i64 column) {
    const i64 top = row * l.row_stride - l.top, left = column * l.column_stride - l.left;
    first = (image * l.height + larger<i64>(top, 0)) * l.width + larger<i64>(left, 0);
    rows = smaller(l.height, top + l.window_height) - larger<i64>(top, 0);
    columns = smaller(l.width, left + l.window_width) - larger<i64>(left, 0);
  }
};

// Calls visit(index) for each of the input's elements that go into the output's element i. Gives their count.
template <typename Visit> __device__ inline i64 each_inside(const Layout& l, i64 i, Visit visit) {
  const i64 channel = peel(i, l.channels);
  const Pixel at(i, l.rows, l.columns);
  const Window window(l, at.image, at.row, at.column);
  for (i64 row = 0; row < window.rows; ++row) {
    for (i64 column = 0; column < window.columns; ++column) {
      visit((window.first + row * l.width + column) * l.channels + channel);
    }
  }
  return window.rows * window.columns;
}

// Finds each window's first maximum, or first NaN. It writes its index to `places`, or else g there.
extern "C" __global__ void from_maxima(Axes numbers, i64 size, T* output, const T* x, const T* g, i64* places) {
  EACH_ELEMENT;
  T best = 0;
  i64 place = -1;
  each_inside(l, i, [&](i64 index) {
    const T value = x[index];
    if (place < 0 || (!(value <= best) && best == best)) best = value, place = index;
  });
  if (places) places[i] = place;
  else output[i] = g[place];
}

extern "C" __global__ void mean(Axes numbers, i64 size, T* __restrict__ y, const T* __restrict__ x) {
  EACH_ELEMENT;
  double sum = 0;
  const i64 count = each_inside(l, i, [&](i64 index) { sum += x[index]; });
  y[i] = sum / count;
}

// The first window along an axis that reaches a place, counted with the padding.
__device__ inline i64 first_reaching(i64 place, i64 window, i64 stride) {
  return place < window ? 0 : (place - window) / stride + 1;
}

// The gradient of a maximum, or with no `places` of a mean.
extern "C" __global__ void from_windows(Axes numbers, i64 size, T* __restrict__ dx, const T* __restrict__ g,
                                        const i64* __restrict__ places) {
  EACH_ELEMENT;
  const i64 channel = peel(i, l.channels);
  const Pixel at(i, l.height, l.width);
  const i64 down = at.row + l.top, across = at.column + l.left;
  const i64 last_row = smaller(l.rows - 1, down / l.row_stride);
  const i64 first_column = first_reaching(across, l.window_width, l.column_stride);
  const i64 last_column = smaller(l.columns - 1, across / l.column_stride);
  T sum = 0;
  for (i64 row = first_reaching(down, l.window_height, l.row_stride); row <= last_row; ++row) {
    for (i64 column = first_column; column <= last_column; ++column) {
      const i64 index = ((at.image * l.rows + row) * l.columns + column) * l.channels + channel;
      const Window window(l, at.image, row, column);
      if (!places) sum += g[index] / (T)(window.rows * window.columns);
      else if (places[index] == thread_number()) sum += g[index];
    }
  }
  dx[thread_number()] = sum;
}
