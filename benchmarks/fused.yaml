# The fused ops of benchmarks/fused.py. The last two were added after tuning, and are not tuned.
package: fused
ops:
  swiglu:
    signature: "(x: T, y: T) -> T"
    dtypes: {T: [floating]}
    elementwise: |
      s = 1 / (1 + exp(-x))
      return x * s * y
    grad:
      x: grad * y * s * (1 + x * (1 - s))
      y: grad * x * s
  gelu:
    signature: "(x: T) -> T"
    dtypes: {T: [floating]}
    elementwise: 0.5 * x * (1 + erf(x * sqrt(0.5)))
  mish:
    signature: "(x: T) -> T"
    dtypes: {T: [floating]}
    elementwise: x * tanh(log1p(exp(x)))
  huber:
    signature: "(x: T, y: T) -> T"
    dtypes: {T: [floating]}
    elementwise: |
      d = abs(x - y)
      return 0.5 * d * d if d < 1 else d - 0.5
