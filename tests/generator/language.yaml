# A user's spec that tries the language, and names and text that could trip a generated language.
package: lingo
backends: [cpu, opencl]
doc: "A '''package''' \\ with \"\"\"quotes\""
ops:
  arithmetic:
    signature: "(x: T, y: T) -> T"
    dtypes: {T: [int8, uint16, int64, floating, complex64]}
    elementwise: |
      product = x * y
      return -product + x - 3 * y
  divide:
    signature: "(x: T, y: T) -> T"
    dtypes: {T: [float32, complex128]}
    elementwise: x / y
  ratio:
    signature: "(x: int16, y: int16) -> float64"
    elementwise: x / y
  extremes:
    signature: "(x: T, y: T) -> tuple[T, T, T]"
    dtypes: {T: [int32, uint8, float16, float64]}
    elementwise: min(x, y), max(x, y), abs(x)
  where:
    signature: "(condition: C, x: T, y: T) -> T"
    dtypes: {C: [bool, float32], T: [int16, bfloat16, complex64]}
    promote: numpy
    elementwise: x if condition else y
  in_range:
    signature: "(x: T, low: T, high: T) -> bool"
    dtypes: {T: [integer, float32]}
    backends:
      cpu: {exclude: [uint16], why: "It's \"narrowed\" */ \\n | on purpose."}
    elementwise: low <= x <= high
  between:
    signature: "(x: T, low: T, high: T) -> bool"
    dtypes: {T: [int8, int64, uint64]}
    promote: exact
    elementwise: low <= x and not x > high
  affine:
    signature: "(x: T, scale: T, *, shift: float = 1e-5, twice: bool = False, n: int = 1) -> T"
    dtypes: {T: [bfloat16, float32, complex64]}
    elementwise: |
      factor = scale * (2 if twice else 1) * n
      return x * factor + shift
    grad:
      x: grad * conj(factor)
      scale: grad * conj(x) * (2 if twice else 1) * n
  scalars:
    signature: "(x: int8, *, a: bool = True) -> tuple[bool, int8]"
    elementwise: x + 2 * 3 > 0, x * (a + a)
  is_tenth:
    signature: "(x: T, *, tenth: float = 0.1) -> tuple[bool, bool, bool]"
    dtypes: {T: [floating]}
    elementwise: x == 0.1, x == tenth, x >= 65520 or x <= 3e-8
  device_only:
    signature: "(x: T) -> T"
    dtypes: {T: [int8, float32]}
    backends: {opencl: {exclude: int8, why: Too small.}}
    elementwise: x + 1
  negative:
    signature: "(x: T) -> T"
    dtypes: {T: [bool, int32, float32]}
    backends: {cpu: {exclude: bool, why: It has no negative.}}
    elementwise: {floating: "sign = -1.0\nreturn sign * x", integer: -x}
    grad: {x: sign * grad}
  on:
    signature: "(no: T, *, null: float = 1e-5) -> T"
    dtypes: {T: float64}
    elementwise: no + null
  no:
    signature: "(x: float64) -> float64"
    elementwise: 1e-5
  int:
    doc: "He said \"\"\"stop\"\"\" \\n \\ */ /* {{ 7 * 6 }} <script>x</script> %s é€😀 \ud83d\ude00 | $x$ \\N{DASH} \""
    signature: "(cdef: T, include: T, NULL: T, n: T, i: T, *, sizeof: int = 0) -> T"
    dtypes: {T: [int32]}
    elementwise: |
      double = cdef + include
      data = double * NULL
      return data + n - i + sizeof
  cast:
    signature: "(x: int16, like: complex64) -> complex64"
    elementwise: x + like
  sums:
    signature: "(x: T) -> T"
    dtypes: {T: [float32]}
    elementwise: x + x
  pool:
    signature: "(table: T, index: int32) -> T"
    dtypes: {T: [float32]}
    template: bag
  columns:
    signature: "(table: T, index: int32, axis: int = -1) -> T"
    dtypes: {T: [float32]}
    template: take
  pile:
    signature: "(sources: list[T]) -> T"
    dtypes: {T: [int8, float32]}
    template: stack
  clamp:
    signature: "(x: float32, low: float = -inf, high: float = inf, scale: float = 1) -> float32"
    elementwise: min(max(x, low), high) * scale
    grad: {x: grad * scale if low <= x <= high else 0}
  name:
    signature: "(x: float32) -> float32"
    elementwise: x + 1
  logarithm:
    signature: "(x: float16, shift: float16) -> float16"
    elementwise: log(x) + shift
    grad: {x: grad / x, shift: grad}
  widened:
    signature: "(x: float16, y: float32) -> float32"
    elementwise: log(x) * y
    grad: {x: grad * y / x, y: grad * log(x)}
  narrowed:
    signature: "(x: float16, y: float32) -> float16"
    elementwise: x * y
    grad: {x: grad * y, y: grad * x}
  stretch:
    signature: "(z: T, by: real[T]) -> T"
    dtypes: {T: [complex]}
    elementwise: z * by
