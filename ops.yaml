# yaml-language-server: $schema=generated/ops.schema.json
package: opforge
doc: Fast, exact array kernels in 15 dtypes, generated from one YAML file.
backends: [cpu, cuda, opencl]

ops:
  # Comparisons

  less_than:
    <<: &comparison
      signature: "(x: T, y: T, *, axis: int | None = None) -> bool"
      promote: exact
      align: axis
    doc: |
      True where `x < y`.

      Complex numbers order by real part, then by imaginary part. A NaN in any part gives false.
    dtypes: {T: [all]}
    elementwise:
      default: x < y
      complex: |
        before = x.real < y.real or (x.real == y.real and x.imag < y.imag)
        return before and not isnan(x.imag) and not isnan(y.imag)
    reference: reference:less_than
    equivalents:
      NumPy: np.less(x, y)
      PyTorch: torch.lt(x, y)
      Paddle: paddle.less_than(x, y)
    examples: |
      >>> ops.less_than(np.array([1, 200], "uint8"), 256)
      array([ True,  True])
      >>> ops.less_than([[1, 5, 9], [1, 5, 9]], [4, 8], axis=0)
      array([[ True, False, False],
             [ True,  True, False]])

  less_equal:
    <<: *comparison
    doc: True where `x <= y`, in the order of `less_than`.
    dtypes: {T: [all]}
    elementwise:
      default: x <= y
      complex: |
        before = x.real < y.real or (x.real == y.real and x.imag <= y.imag)
        return before and not isnan(x.imag) and not isnan(y.imag)
    reference: reference:less_equal
    equivalents:
      NumPy: np.less_equal(x, y)
      PyTorch: torch.le(x, y)
      Paddle: paddle.less_equal(x, y)
    examples: |
      >>> ops.less_equal([1 + 2j, 1 + 3j], 1 + 2j)
      array([ True, False])

  greater_than:
    <<: *comparison
    doc: True where `x > y`, in the order of `less_than`.
    dtypes: {T: [all]}
    elementwise:
      default: x > y
      complex: |
        after = x.real > y.real or (x.real == y.real and x.imag > y.imag)
        return after and not isnan(x.imag) and not isnan(y.imag)
    reference: reference:greater_than
    equivalents:
      NumPy: np.greater(x, y)
      PyTorch: torch.gt(x, y)
      Paddle: paddle.greater_than(x, y)
    examples: |
      >>> ops.greater_than(np.array([2**63], "uint64"), np.array([2**63 - 1], "int64"))
      array([ True])

  greater_equal:
    <<: *comparison
    doc: True where `x >= y`, in the order of `less_than`.
    dtypes: {T: [all]}
    elementwise:
      default: x >= y
      complex: |
        after = x.real > y.real or (x.real == y.real and x.imag >= y.imag)
        return after and not isnan(x.imag) and not isnan(y.imag)
    reference: reference:greater_equal
    equivalents:
      NumPy: np.greater_equal(x, y)
      PyTorch: torch.ge(x, y)
      Paddle: paddle.greater_equal(x, y)
    examples: |
      >>> ops.greater_equal([-0.0, -1.0, np.nan], 0.0)
      array([ True, False, False])

  equal:
    <<: *comparison
    doc: |
      True where `x == y`.

      There is no tolerance. `-0.0` equals `0.0`, and NaN equals nothing.
    dtypes: {T: [all]}
    elementwise: x == y
    reference: reference:equal
    equivalents:
      NumPy: np.equal(x, y)
      PyTorch: torch.eq(x, y)
      Paddle: paddle.equal(x, y)
    examples: |
      >>> ops.equal(np.array([0.1, 0.2], "float32"), 0.1)
      array([ True, False])

  not_equal:
    <<: *comparison
    doc: True where `x != y`, which includes every NaN.
    dtypes: {T: [all]}
    elementwise: x != y
    reference: reference:not_equal
    equivalents:
      NumPy: np.not_equal(x, y)
      PyTorch: torch.ne(x, y)
      Paddle: paddle.not_equal(x, y)
    examples: |
      >>> ops.not_equal([1.0, np.nan], [1.0, np.nan])
      array([False,  True])

  equal_all:
    doc: |
      Whether `x` and `y` have one shape and every pair is `equal`, as a Python bool.

      It stops at the first difference.
    signature: "(x: T, y: T) -> bool"
    dtypes: {T: [all]}
    promote: exact
    reduce: all
    elementwise: x == y
    reference: reference:equal_all
    equivalents:
      NumPy: np.array_equal(x, y)
      PyTorch: torch.equal(x, y)
      Paddle: paddle.equal_all(x, y)
    examples: |
      >>> ops.equal_all([1, 2], [1.0, 2.0]), ops.equal_all([1, 1], [1])
      (True, False)

  # Complex numbers

  complex:
    doc: |
      Complex numbers with the parts `real` and `imag`, bit for bit.

      The parts broadcast, and either may be a Python float.
    signature: "(real: T, imag: T) -> complex[T]"
    dtypes: {T: [float32, float64]}
    elementwise: complex(real, imag)
    grad:
      real: grad.real
      imag: grad.imag
    reference: reference:complex
    equivalents:
      PyTorch: torch.complex(real, imag)
      Paddle: paddle.complex(real, imag)
    examples: |
      >>> ops.complex(np.array([1, 2], "float32"), np.inf)
      array([1.+infj, 2.+infj], dtype=complex64)
      >>> ops.complex_grad(np.array([1 + 2j, 3 + 4j]), np.zeros(2), 0.0)
      (array([1., 3.]), array(6.))

  # Lookups

  gather:
    doc: |
      The slices of `x` along `axis` that `index` names, as `np.take` gives them.

      `index` has any rank, and its values lie in `[-n, n)` for an axis of size `n`.
    signature: "(x: T, index: integer, axis: int = 0) -> T"
    dtypes: {T: [all]}
    template: take
    roles: {table: x}
    options: [negative_indices]
    grad:
      x: gather_grad(grad, index, x.shape, axis)
    reference: reference:gather
    equivalents:
      NumPy: np.take(x, index, axis)
      PyTorch: torch.index_select(x, axis, index)
      Paddle: paddle.gather(x, index, axis)
    examples: |
      >>> ops.gather([[1, 2, 3], [4, 5, 6]], [-1, 0], axis=1)
      array([[3, 1],
             [6, 4]])

  gather_grad:
    doc: "The gradient of `gather`: zeros of `shape`, with each slice added at its index."
    signature: "(out_grad: T, index: integer, shape: Shape, axis: int = 0) -> T"
    dtypes: {T: [all]}
    template: scatter_add
    roles: {source: out_grad}
    options: [negative_indices]
    grad:
      out_grad: gather(grad, index, axis)
    reference: reference:gather_grad
    equivalents:
      NumPy: np.add.at(zeros, index, out_grad)
      PyTorch: torch.index_add(zeros, axis, index, out_grad)
      Paddle: paddle.index_add(zeros, index, axis, out_grad)
    examples: |
      >>> ops.gather_grad([1.0, 2.0, 4.0], [0, -1, 0], (3,))
      array([5., 0., 2.])

  embedding:
    doc: |
      The rows of the `(V, D)` table `weight` that `ids` names, with shape `ids.shape + (D,)`.

      Ids lie in `[0, V)`. Where the id is `padding_idx`, the row is zeros, whatever the table
      holds. `padding_idx` lies in `[-V, V)` and counts from the end when negative.
    signature: "(ids: integer, weight: T, padding_idx: int | None = None) -> T"
    dtypes: {T: [all]}
    template: take
    roles: {table: weight, index: ids, padding: padding_idx}
    grad:
      weight: embedding_grad(grad, ids, weight.shape[0], padding_idx)
    reference: reference:embedding
    equivalents:
      NumPy: np.take(weight, ids, 0)
      PyTorch: torch.nn.functional.embedding(ids, weight)
      Paddle: paddle.nn.functional.embedding(ids, weight, padding_idx)
    examples: |
      >>> ops.embedding([2, 0], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], padding_idx=0)
      array([[5., 6.],
             [0., 0.]])

  embedding_grad:
    doc: "The gradient of `embedding`: a `(num_embeddings, D)` table whose padding row is zero."
    signature: >-
      (out_grad: T, ids: integer, num_embeddings: int, padding_idx: int | None = None) -> T
    dtypes: {T: [all]}
    template: scatter_add
    roles: &table_gradient {source: out_grad, index: ids, rows: num_embeddings, padding: padding_idx}
    grad:
      out_grad: embedding(ids, grad, padding_idx)
    reference: reference:embedding_grad
    equivalents:
      NumPy: np.add.at(zeros, ids, out_grad)
      PyTorch: torch.ops.aten.embedding_dense_backward(out_grad, ids, num_embeddings, -1, False)
    examples: |
      >>> ops.embedding_grad(np.ones((1000, 1), bfloat16), np.zeros(1000, "int32"), 2).tolist()
      [[1000.0], [0.0]]

  embedding_sparse_grad:
    doc: |
      The rows of `embedding_grad` that `ids` touches, as `SparseRows(rows, values, height)`.

      Rows are sorted and unique, repeats are summed, and padding is dropped. `.to_dense()` has the
      bits of `embedding_grad`. Time and memory do not grow with `num_embeddings`.
    signature: >-
      (out_grad: T, ids: integer, num_embeddings: int, padding_idx: int | None = None)
      -> SparseRows[T]
    dtypes: {T: [all]}
    template: scatter_add
    roles: *table_gradient
    reference: reference:embedding_sparse_grad
    equivalents:
      PyTorch: torch.ops.aten.embedding_sparse_backward(out_grad, ids, num_embeddings, -1, False)
    examples: |
      >>> sparse = ops.embedding_sparse_grad([[1.0], [2.0], [4.0]], [7, 3, 7], 10**12)
      >>> sparse.rows, sparse.values.ravel()
      (array([3, 7]), array([2., 5.]))

  c_embedding:
    doc: |
      `embedding` on one shard of a table, which starts at the whole table's row `start_index`.

      An id gives row `id - start_index` where the shard holds it, and zeros elsewhere. Ids lie in
      `[0, vocab_size)`, with no upper bound if `vocab_size` is None.
    signature: >-
      (ids: integer, weight: T, start_index: int = 0, vocab_size: int | None = None) -> T
    dtypes: {T: [all]}
    template: take
    roles: {table: weight, index: ids, start: start_index, height: vocab_size}
    grad:
      weight: c_embedding_grad(grad, ids, weight.shape[0], start_index)
    reference: reference:c_embedding
    equivalents:
      Paddle: paddle._C_ops.c_embedding(weight, ids, start_index, vocab_size)
    examples: |
      >>> ops.c_embedding([11, 3], [[1.0, 2.0], [3.0, 4.0]], start_index=10)
      array([[3., 4.],
             [0., 0.]])

  c_embedding_grad:
    doc: "The gradient of `c_embedding`: `(num_rows, D)`. Other shards' ids are skipped."
    signature: "(out_grad: T, ids: integer, num_rows: int, start_index: int = 0) -> T"
    dtypes: {T: [all]}
    template: scatter_add
    roles: {source: out_grad, index: ids, rows: num_rows, start: start_index}
    grad:
      out_grad: c_embedding(ids, grad, start_index)
    reference: reference:c_embedding_grad
    examples: |
      >>> ops.c_embedding_grad([[1.0], [2.0]], [11, 3], 2, start_index=10)
      array([[0.],
             [1.]])

  embedding_bag:
    doc: |
      The sum or mean of each bag of `weight`'s rows: one row a bag.

      Bags are the rows of 2-d `ids`, or start at `offsets` in 1-d `ids`. Offsets start from 0,
      never fall, and are at most `len(ids)`; the last bag runs to the end. Padding is not counted,
      and an empty bag is zeros. `per_sample_weights` has the shape of `ids`, and goes with
      `mode="sum"` only.
    signature: >-
      (ids: integer, weight: T, offsets: integer | None = None, *,
      mode: Literal["sum", "mean"] = "sum", per_sample_weights: T | None = None,
      padding_idx: int | None = None) -> T
    dtypes: {T: [floating]}
    template: bag
    roles: {table: weight, index: ids, weights: per_sample_weights, padding: padding_idx}
    grad:
      weight: >-
        embedding_bag_grad(grad, ids, weight.shape[0], offsets, mode=mode,
        per_sample_weights=per_sample_weights, padding_idx=padding_idx)
    reference: reference:embedding_bag
    equivalents:
      PyTorch: torch.nn.functional.embedding_bag(ids, weight, offsets, mode=mode)
    examples: |
      >>> ops.embedding_bag([0, 1, 2], [[1.0], [2.0], [4.0]], [0, 2], mode="mean")
      array([[1.5],
             [4. ]])

  embedding_bag_grad:
    doc: "The gradient of `embedding_bag` for its table: `(num_embeddings, D)`."
    signature: >-
      (out_grad: T, ids: integer, num_embeddings: int, offsets: integer | None = None, *,
      mode: Literal["sum", "mean"] = "sum", per_sample_weights: T | None = None,
      padding_idx: int | None = None) -> T
    dtypes: {T: [floating]}
    template: scatter_add
    roles: {<<: *table_gradient, weights: per_sample_weights}
    grad:
      out_grad: >-
        embedding_bag(ids, grad, offsets, mode=mode, per_sample_weights=per_sample_weights,
        padding_idx=padding_idx)
    reference: reference:embedding_bag_grad
    examples: |
      >>> ops.embedding_bag_grad([[1.0]], [[0, 2]], 3, mode="mean").ravel()
      array([0.5, 0. , 0.5])

  # Creation and shape

  diag:
    doc: |
      A square matrix with 1-d `x` on a diagonal, or a copy of that diagonal of 2-d `x`.

      A positive `offset` is above the main diagonal. `padding_value` fills the rest of the square.
      It converts straight to the dtype of `x`: floats round, but losing a fraction, an imaginary
      part or an integer's range is a ValueError.
    signature: "(x: T, offset: int = 0, padding_value: Scalar = 0) -> T"
    dtypes: {T: [all]}
    template: diagonal
    roles: {source: x, fill: padding_value}
    grad:
      x: diag_grad(grad, x.shape, offset)
    reference: reference:diag
    equivalents:
      NumPy: np.diag(x, offset)
      PyTorch: torch.diag(x, offset)
      Paddle: paddle.diag(x, offset, padding_value)
    examples: |
      >>> ops.diag([1, 2], padding_value=9)
      array([[1, 9],
             [9, 2]])
      >>> ops.diag([[1, 2], [3, 4]], offset=1)
      array([2])

  diag_grad:
    doc: The gradient of `diag` for an `x` of `shape`.
    signature: "(out_grad: T, shape: Shape, offset: int = 0) -> T"
    dtypes: {T: [all]}
    template: diagonal
    roles: {source: out_grad}
    grad:
      out_grad: diag(grad, offset)
    reference: reference:diag_grad
    examples: |
      >>> ops.diag_grad([5.0], (2, 2), offset=1)
      array([[0., 5.],
             [0., 0.]])

  eye:
    doc: |
      A matrix with ones on one diagonal and zeros elsewhere.

      It is square when `num_columns` is None. The result is the same kind of array as `like`.
    signature: >-
      (num_rows: int, num_columns: int | None = None, *, offset: int = 0,
      dtype: type[T] = "float32", like: Like | None = None) -> T
    dtypes: {T: [all]}
    template: diagonal
    roles: {rows: num_rows, columns: num_columns}
    reference: reference:eye
    equivalents:
      NumPy: np.eye(num_rows, num_columns, offset)
      PyTorch: torch.eye(num_rows, num_columns)
      Paddle: paddle.eye(num_rows, num_columns)
    examples: |
      >>> ops.eye(2, 3, offset=1, dtype="int8")
      array([[0, 1, 0],
             [0, 0, 1]], dtype=int8)

  flatten:
    doc: |
      `x` with the axes from `start_axis` to `stop_axis` merged, as a view where possible.

      Both axes are included. A 0-d `x` gives the shape `(1,)`.
    signature: "(x: T, start_axis: int = 0, stop_axis: int = -1) -> T"
    dtypes: {T: [all]}
    template: reshape
    roles: {source: x, first: start_axis, last: stop_axis}
    reference: reference:flatten
    equivalents:
      NumPy: np.ravel(x)
      PyTorch: torch.flatten(x, start_axis, stop_axis)
      Paddle: paddle.flatten(x, start_axis, stop_axis)
    examples: |
      >>> ops.flatten(np.zeros((2, 3, 4)), 1).shape
      (2, 12)

  flatten2:
    doc: |
      `x` as a matrix, as a view where possible.

      The axes before `axis` make its rows, and the rest its columns. `axis` lies in `[-ndim, ndim]`.
    signature: "(x: T, axis: int = 1) -> T"
    dtypes: {T: [all]}
    template: reshape
    roles: {source: x, split: axis}
    reference: reference:flatten2
    examples: |
      >>> ops.flatten2(np.zeros((2, 3, 4)), 2).shape
      (6, 4)

  flatten_grad:
    doc: The gradient of `flatten` and `flatten2` for an `x` of `shape`, as a view where possible.
    signature: "(out_grad: T, shape: Shape) -> T"
    dtypes: {T: [all]}
    template: reshape
    roles: {source: out_grad}
    reference: reference:flatten_grad
    equivalents:
      NumPy: np.reshape(out_grad, shape)
      PyTorch: torch.reshape(out_grad, shape)
      Paddle: paddle.reshape(out_grad, shape)
    examples: |
      >>> ops.flatten_grad(np.zeros(6), (2, 3)).shape
      (2, 3)

  stack:
    doc: The arrays `xs`, all of one shape, joined along a new `axis`, with NumPy's promotion.
    signature: "(xs: list[T], axis: int = 0) -> T"
    dtypes: {T: [all]}
    template: stack
    roles: {sources: xs}
    promote: numpy
    grad:
      xs: stack_grad(grad, axis)
    reference: reference:stack
    equivalents:
      NumPy: np.stack(xs, axis)
      PyTorch: torch.stack(xs, axis)
      Paddle: paddle.stack(xs, axis)
    examples: |
      >>> ops.stack([[1, 2], [0.5, 0.25]], axis=-1)
      array([[1.  , 0.5 ],
             [2.  , 0.25]])

  stack_grad:
    doc: "The gradient of `stack`: one contiguous array for each slice along `axis`."
    signature: "(out_grad: T, axis: int = 0) -> tuple[T, ...]"
    dtypes: {T: [all]}
    template: unstack
    roles: {source: out_grad}
    grad:
      out_grad: stack(grad, axis)
    reference: reference:stack_grad
    equivalents:
      NumPy: np.unstack(out_grad, axis=axis)
      PyTorch: torch.unbind(out_grad, axis)
      Paddle: paddle.unstack(out_grad, axis)
    examples: |
      >>> ops.stack_grad([[1, 2], [3, 4]], axis=1)
      (array([1, 3]), array([2, 4]))

  # Collectives

  all_gather:
    doc: |
      The `x` of each of the `W` ranks of `group`, in rank order, with shape `(W, *x.shape)`.

      `group` is an mpi4py communicator or a `torch.distributed` process group. None means
      PyTorch's default group, else MPI's world under an MPI launcher, else this process alone.

      `concat=True` joins along axis 0, whose length may then differ by rank. `out` may also be a
      list of `W` arrays. `sync_op=False` returns a task, whose `wait()` returns the result. A
      mismatch or a bad argument on any rank raises on every rank, and the group stays usable.
    signature: >-
      (x: T, group: Group | None = None, *, concat: bool = False, sync_op: bool = True) -> T
    dtypes: {T: [all]}
    backends: [cpu, cuda]
    template: collective
    roles: {source: x, wait: sync_op}
    reference: reference:all_gather
    equivalents:
      PyTorch: torch.distributed.all_gather(out, x, group)
      Paddle: paddle.distributed.all_gather(out, x, group)
    examples: |
      >>> ops.all_gather([1, 2])  # in a process that is alone
      array([[1, 2]])
      >>> ops.all_gather([1, 2], concat=True, sync_op=False).wait()
      array([1, 2])
