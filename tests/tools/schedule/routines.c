// Ordinary C for the scheduler's tests. Each routine works on two arrays, which may overlap.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long word;
#define ROUTINE(name, type) __attribute__((noinline)) long name(type* a, type* b, long n)
#define ROTATE(x, k) ((x) << (k) | (x) >> (32 - (k)))

int counters[8];
long total;
static const u8 table[16] = {7, 1, 12, 9, 0, 4, 15, 2, 8, 13, 3, 10, 6, 11, 5, 14};
static const double weights[4] = {0.125, -1.5, 2.25, 0.3};

ROUTINE(dot, int) {
  long sum = 0;
  for (long i = 0; i < n; ++i) sum += (long)a[i] * b[i];
  return sum;
}

ROUTINE(axpy, float) {
  for (long i = 0; i < n; i += 4) {
    a[i] += 2.5f * b[i];
    a[i + 1] += 2.5f * b[i + 1];
    a[i + 2] += 2.5f * b[i + 2];
    a[i + 3] += 2.5f * b[i + 3];
  }
  return 0;
}

ROUTINE(filter, double) {
  for (long i = 0; i < n; ++i) {
    double sum = 0;
    for (int k = 0; k < 4; ++k) sum += weights[k] * b[i + k];
    a[i] = sum;
  }
  return 0;
}

ROUTINE(matrix, float) {
  float p = a[0] * b[0] + a[1] * b[2], q = a[0] * b[1] + a[1] * b[3];
  float r = a[2] * b[0] + a[3] * b[2], s = a[2] * b[1] + a[3] * b[3];
  float determinant = p * s - q * r;
  a[0] = s / determinant, a[1] = -q, a[2] = -r, a[3] = p / determinant;
  return determinant > n;
}

ROUTINE(butterfly, double) {
  for (long i = 0; i < n; i += 2) {
    double re = b[i] * 0.6 - b[i + 1] * 0.8, im = b[i] * 0.8 + b[i + 1] * 0.6;
    b[i] = a[i] - re, b[i + 1] = a[i + 1] - im;
    a[i] += re, a[i + 1] += im;
  }
  return 0;
}

ROUTINE(quarter_round, u32) {
  for (long i = 0; i < n; ++i) {
    u32 w = a[0], x = a[1], y = b[2], z = b[3];
    w += x, z = ROTATE(z ^ w, 16), y += z, x = ROTATE(x ^ y, 12);
    w += x, z = ROTATE(z ^ w, 8), y += z, x = ROTATE(x ^ y, 7);
    a[0] = w, a[1] = x, b[2] = y, b[3] = z;
  }
  return a[0];
}

ROUTINE(checksum, u8) {
  u32 low = 1, high = 0;
  for (long i = 0; i < n; ++i) {
    low = (low + a[i]) % 65521;
    high = (high + low + b[i]) % (n + 7);
  }
  return high << 16 | low;
}

ROUTINE(substitute, u8) {
  for (long i = 0; i < n; ++i) a[i] = table[b[i] & 15] << 4 | table[b[i] >> 4];
  return 0;
}

ROUTINE(histogram, u16) {
  for (long i = 0; i < n; ++i) {
    ++counters[a[i] & 7];
    counters[b[i] >> 13] += 2;
    total += counters[1] - counters[2];
  }
  return total;
}

ROUTINE(sort, int) {
  for (long i = 1; i < n; ++i) {
    long j = i;
    int key = a[i], value = b[i];
    for (; j > 0 && a[j - 1] > key; --j) a[j] = a[j - 1], b[j] = b[j - 1];
    a[j] = key, b[j] = value;
  }
  return a[0];
}

ROUTINE(reverse, short) {
  for (long i = 0, j = n - 1; i < j; ++i, --j) {
    short kept = a[i];
    a[i] = b[j], b[j] = kept;
  }
  return b[1];
}

ROUTINE(pack, u8) {
  u32* wide = (u32*)a;
  wide[0] = b[3] | b[2] << 8 | b[1] << 16 | (u32)b[0] << 24;
  a[5] = n, a[2] = b[6];
  wide[2] = wide[1] + wide[0];
  ((u16*)a)[5] = a[9] * b[4];
  return wide[2];
}

ROUTINE(carry_add, word) {
  word carry = 0;
  for (long i = 0; i < n; ++i) {
    word sum = a[i] + b[i], out = sum + carry;
    carry = (sum < b[i]) | (out < sum);
    a[i] = out;
  }
  return carry;
}

ROUTINE(mix, word) {
  unsigned long long state = 0x9E3779B97F4A7C15ull * n;
  for (long i = 0; i < n; ++i) {
    state = (state ^ a[i] ^ state >> 31) * 0xBF58476D1CE4E5B9ull;
    b[i] = state >> 17;
  }
  return state;
}

ROUTINE(euclid, u32) {
  u32 x = a[0] | 1, y = b[1];
  while (y) {
    u32 rest = x % y;
    a[2] += x / y, x = y, y = rest;
  }
  return x + n;
}

ROUTINE(normalise, float) {
  for (long i = 0; i + 2 < n; i += 3) {
    float x = b[i], y = b[i + 1], z = b[i + 2];
    float scale = 1 / __builtin_sqrtf(x * x + y * y + z * z + 1);
    a[i] = x * scale, a[i + 1] = y * scale, a[i + 2] = z * scale;
  }
  return 0;
}

ROUTINE(quantise, int) {
  double worst = 0;
  for (long i = 0; i < n; ++i) {
    double exact = (b[i] % 1000) * 0.37;
    a[i] = (int)exact;
    if (__builtin_fabs(exact - a[i]) > worst) worst = __builtin_fabs(exact - a[i]);
  }
  return worst * 100;
}

ROUTINE(polynomial, double) {
  double x = b[0], y = b[1];
  a[0] = ((x * 0.5 + 1.25) * x - 3) * x + 7;
  a[1] = ((y * 0.5 + 1.25) * y - 3) * y + 7;
  return n * 12345678;
}

ROUTINE(blend, u8) {
  for (long i = 0; i < n; i += 3)
    for (int c = 0; c < 3; ++c) {
      int value = (a[i + c] * 77 + b[i + c] * 200 + 128) >> 8;
      a[i + c] = value > 255 ? 255 : value;
    }
  return 0;
}

ROUTINE(interpret, u8) {
  long top = n, next = 3;
  for (long i = 0; i < n; ++i) switch (a[i] % 7) {
      case 0: top += next * b[i]; break;
      case 1: top -= b[i], next ^= top; break;
      case 2: b[i + 1] = top, top = next; break;
      case 3: top = top * 5 + (next >> 2); break;
      case 4: next = top / (b[i] + 1); break;
      case 5: total += top, counters[3] = next; break;
      default: top = ~top;
    }
  return top + next;
}

ROUTINE(on_stack, int) {
  int local[12];
  for (int i = 0; i < 12; ++i) local[i] = a[i] * (i + 1) + b[11 - i];
  long first = sort(local, b, 12);
  a[1] = local[n % 12];
  return first + dot(local, a, 12) * reverse((short*)local, (short*)b, n);
}

ROUTINE(shared_count, int) {
  a[1] = b[0] + 1;
  int before = __atomic_fetch_add(b, n, __ATOMIC_ACQ_REL);
  a[2] = a[0] * 3;
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  int expected = b[1];
  __atomic_compare_exchange_n(a, &expected, before, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return before + expected + b[2];
}
