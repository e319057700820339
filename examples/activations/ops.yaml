# yaml-language-server: $schema=generated/ops.schema.json
package: activations
doc: Fused activation functions, with their gradients.
backends: [cpu, cuda, opencl]

ops:
  swiglu:
    doc: SiLU of `gate`, times `up`.
    signature: "(gate: T, up: T, *, beta: float = 1.0) -> T"
    dtypes: {T: [floating]}
    elementwise: |
      s = 1 / (1 + exp(-beta * gate))
      return gate * s * up
    grad:
      gate: grad * up * s * (1 + beta * gate * (1 - s))
      up: grad * gate * s
    reference: reference:swiglu
    examples: |
      >>> ops.swiglu([2.0, 4.0], 3.0, beta=0.0)
      array([3., 6.])

  gelu:
    doc: "`x` times the chance that a standard normal value lies below it."
    signature: "(x: T) -> T"
    dtypes: {T: [floating]}
    elementwise: |
      below = 0.5 * (1 + erf(x * sqrt(0.5)))
      return x * below
    grad:
      x: grad * (below + x * exp(-0.5 * x * x) / sqrt(2 * pi))
    reference: reference:gelu
    examples: |
      >>> ops.gelu([0.0, 1.0]).round(4)
      array([0.    , 0.8413])

  softplus:
    doc: A smooth `max(x, 0)`, which is sharper for a larger `beta`. It does not overflow.
    signature: "(x: T, *, beta: float = 1.0) -> T"
    dtypes: {T: [floating]}
    elementwise: |
      tail = exp(-abs(beta * x))
      return (max(beta * x, 0) + log1p(tail)) / beta
    grad:
      x: grad * (1 if beta * x > 0 else tail) / (1 + tail)
    reference: reference:softplus
    examples: |
      >>> ops.softplus(np.array([-1000, 1000], bfloat16)).tolist()
      [0.0, 1000.0]

  prelu:
    doc: "`x` where it is positive, and `slope * x` elsewhere, for a `slope` that is learned."
    signature: "(x: T, slope: T) -> T"
    dtypes: {T: [floating]}
    elementwise: x if x > 0 else slope * x
    grad:
      x: grad if x > 0 else grad * slope
      slope: grad * min(x, 0)
    reference: reference:prelu
    examples: |
      >>> x, slope = np.array([[-2.0, 1.0], [-4.0, -1.0]]), np.array([0.5, 0.25])
      >>> ops.prelu(x, slope)
      array([[-1.  ,  1.  ],
             [-2.  , -0.25]])
      >>> ops.prelu_grad(np.ones((2, 2)), x, slope)[1]
      array([-6., -1.])

  in_range:
    doc: True where `x` lies between `low` and `high`.
    signature: "(x: T, low: T, high: T) -> bool"
    dtypes: {T: [integer, float32]}
    backends:
      cpu:
      cuda: {exclude: [uint64], why: An example of narrowing.}
    elementwise: low <= x and x <= high
    reference: reference:in_range
    examples: |
      >>> ops.in_range([1, 5, 9], 2, 5)
      array([False,  True, False])

  softmax:
    doc: The exponentials of `x`, scaled to sum to one along the last axis.
    signature: "(x: T) -> T"
    dtypes: {T: [floating]}
    template: templates/softmax.pyx.j2
    shapes: (n) -> (n)
    grad:
      x: softmax_grad(grad, x)
    reference: reference:softmax
    examples: |
      >>> ops.softmax([[0.0, 0.0], [1000.0, -np.inf]])
      array([[0.5, 0.5],
             [1. , 0. ]])

  softmax_grad:
    doc: The gradient of `softmax`.
    signature: "(out_grad: T, x: T) -> T"
    dtypes: {T: [floating]}
    template: templates/softmax_grad.pyx.j2
    shapes: (n), (n) -> (n)
    reference: reference:softmax_grad
