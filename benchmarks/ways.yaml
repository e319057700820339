# The ways to do each op in each peer, one expression a line. The fastest right one counts.
# An expression sees the op's arguments by name, and the peer's module in peers/. `distinct` is
# the number of different ids, which a jitted function cannot find out for itself.
# NumPy's first way, in float64 for sums, is also the reference for every result.
# A key lists the optional arguments that change the ways.

comparison:
  numpy: |
    np.{numpy}(x, y)
    x {operator} y
  torch: |
    torch.{torch}(x, y)
    x.{torch}(y)
  jax: x {operator} y
  paddle: |
    x {operator} y
    kernels.{op}(x, y)

equal_all:
  numpy: |
    np.array_equal(x, y)
    x.shape == y.shape and not np.count_nonzero(x != y)
  torch: |
    torch.equal(x, y)
    x.shape == y.shape and bool((x == y).all())
  jax: jnp.array_equal(x, y)
  paddle: bool(paddle.equal_all(x, y))

complex:
  numpy: |
    join(real, imag)
    real + 1j * imag
  torch: torch.complex(real, imag)
  jax: lax.complex(real, imag)
  paddle: paddle.complex(real, imag)

complex_grad:
  numpy: (out_grad.real.copy(), out_grad.imag.copy())
  torch: (out_grad.real.contiguous(), out_grad.imag.contiguous())
  jax: (out_grad.real, out_grad.imag)
  paddle: kernels.complex_grad(real, imag, out_grad)

gather:
  numpy: |
    x.take(index, axis)
    x[(slice(None),) * axis + (index,)]
  torch: |
    torch.index_select(x, axis, index)
    x[(slice(None),) * axis + (index,)]
    torch.gather(x, axis, spread(index, x.shape, axis))
  jax: |
    jnp.take(x, index, axis)
    jnp.take(x, index, axis, mode="clip")
  paddle: |
    paddle.gather(x, index, axis)
    paddle.index_select(x, index, axis)

gather_grad:
  numpy: |
    count_into(shape, index, out_grad, axis)
    add_at(shape, index, out_grad, axis)
  torch: |
    out_grad.new_zeros(shape).index_add_(axis, index, out_grad)
    out_grad.new_zeros(shape).scatter_add_(axis, spread(index, shape, axis), out_grad)
  jax: jnp.zeros(shape, out_grad.dtype).at[(slice(None),) * axis + (index,)].add(out_grad)
  paddle: |
    paddle.zeros(shape, out_grad.dtype).index_add_(index, axis, out_grad)
    kernels.gather_grad(paddle.empty(shape, out_grad.dtype), index, out_grad, axis)

embedding:
  numpy: |
    weight.take(ids, 0)
    weight[ids]
  torch: |
    torch.embedding(weight, ids)
    torch.index_select(weight, 0, ids)
  jax: |
    jnp.take(weight, ids, 0)
    jnp.take(weight, ids, 0, mode="clip")
  paddle: |
    F.embedding(ids, weight)
    paddle.gather(weight, ids)

embedding padding_idx:
  numpy: clear(weight.take(ids, 0), ids == padding_idx)
  torch: torch.embedding(weight, ids).index_fill_(0, (ids == padding_idx).nonzero()[:, 0], 0)
  jax: jnp.where((ids == padding_idx)[:, None], 0, jnp.take(weight, ids, 0, mode="clip"))
  paddle: F.embedding(ids, weight, padding_idx)

c_embedding:
  numpy: clear(weight.take(i := ids - start_index, 0, mode="clip"), i.view("u8") >= len(weight))
  torch: shard(weight, ids - start_index)
  jax: weight.at[ids - start_index].get(mode="fill", fill_value=0, wrap_negative_indices=False)
  paddle: kernels.c_embedding(weight, ids, start_index, -1)

embedding_bag:
  numpy: |
    weight.take(ids.T, 0).sum(0)
    np.einsum("bnd->bd", weight.take(ids, 0))
  torch: |
    F.embedding_bag(ids, weight, mode="sum")
    torch.embedding(weight, ids).sum(1)
  jax: |
    jnp.take(weight, ids, 0, mode="clip").sum(1)
    sum(jnp.take(weight, column, 0, mode="clip") for column in ids.T)
  paddle: F.embedding(ids, weight).sum(1)

embedding_bag offsets mode:
  numpy: np.add.reduceat(weight.take(ids, 0), offsets) / lengths(offsets, ids, weight.dtype)
  torch: F.embedding_bag(ids, weight, offsets, mode=mode)
  jax: bag_means(weight[ids], offsets)
  paddle: paddle.geometric.segment_mean(F.embedding(ids, weight), bag_numbers(offsets, ids)[0])

embedding_bag per_sample_weights:
  numpy: |
    np.einsum("bnd,bn->bd", weight.take(ids, 0), per_sample_weights)
    (per_sample_weights[:, None] @ weight.take(ids, 0))[:, 0]
  torch: F.embedding_bag(ids, weight, mode="sum", per_sample_weights=per_sample_weights)
  jax: |
    (jnp.take(weight, ids, 0, mode="clip") * per_sample_weights[..., None]).sum(1)
    sum(jnp.take(weight, i, 0, mode="clip") * w[:, None] for i, w in zip(ids.T, per_sample_weights.T))
  paddle: paddle.bmm(per_sample_weights.unsqueeze(1), F.embedding(ids, weight)).squeeze(1)

embedding_grad:
  numpy: |
    count_into((num_embeddings, out_grad.shape[1]), ids, out_grad)
    add_at((num_embeddings, out_grad.shape[1]), ids, out_grad)
  torch: |
    add_rows(num_embeddings, ids, out_grad)
    aten.embedding_dense_backward.default(out_grad, ids, num_embeddings, -1, False)
    scatter_rows(num_embeddings, ids, out_grad)
  jax: jax.ops.segment_sum(out_grad, ids, num_embeddings)
  paddle: |
    add_rows(num_embeddings, ids, out_grad)
    paddle.zeros([num_embeddings, out_grad.shape[1]], out_grad.dtype).index_add_(ids, 0, out_grad)

embedding_sparse_grad:
  numpy: |
    merge(count_into, ids, out_grad)
    merge(add_at, ids, out_grad)
  torch: |
    coalesce(num_embeddings, ids, out_grad)
    merge(add_rows, ids, out_grad)
    merge(scatter_rows, ids, out_grad)
  jax: merge(ids, out_grad, distinct)
  paddle: merge(ids, out_grad)

c_embedding_grad:
  numpy: |
    count_into((num_rows, out_grad.shape[1]), *held(ids - start_index, out_grad, num_rows))
    add_at((num_rows, out_grad.shape[1]), *held(ids - start_index, out_grad, num_rows))
  torch: |
    add_rows(num_rows + 2, (ids - (start_index - 1)).clamp_(0, num_rows + 1), out_grad)[1:-1]
    scatter_rows(num_rows + 2, (ids - (start_index - 1)).clamp_(0, num_rows + 1), out_grad)[1:-1]
  jax: jax.ops.segment_sum(out_grad, ids - start_index, num_rows)
  paddle: kernels.c_embedding_grad(table(num_rows, out_grad), ids, out_grad, start_index)

embedding_bag_grad:
  numpy: |
    count_into((num_embeddings, out_grad.shape[1]), ids.ravel(), out_grad.repeat(ids.shape[1], 0))
    add_at((num_embeddings, out_grad.shape[1]), ids, out_grad[:, None])
  torch: |
    bag_backward(num_embeddings, ids.view(-1), out_grad, torch.arange(0, ids.numel(), ids.shape[1]))
    add_rows(num_embeddings, ids.view(-1), out_grad.repeat_interleave(ids.shape[1], 0))
    scatter_rows(num_embeddings, ids.view(-1), out_grad.repeat_interleave(ids.shape[1], 0))
  jax: jnp.zeros((num_embeddings, out_grad.shape[1]), out_grad.dtype).at[ids].add(out_grad[:, None])
  paddle: add_rows(num_embeddings, ids.flatten(), out_grad.repeat_interleave(ids.shape[1], 0))

embedding_bag_grad offsets mode:
  numpy: |
    count_into((num_embeddings, out_grad.shape[1]), ids, share(out_grad, offsets, ids))
    add_at((num_embeddings, out_grad.shape[1]), ids, share(out_grad, offsets, ids))
  torch: |
    bag_backward(num_embeddings, ids, out_grad, offsets, mean=True)
    add_rows(num_embeddings, ids, share(out_grad, offsets, ids))
    scatter_rows(num_embeddings, ids, share(out_grad, offsets, ids))
  jax: jax.ops.segment_sum(share(out_grad, offsets, len(ids)), ids, num_embeddings)
  paddle: add_rows(num_embeddings, ids, share(out_grad, offsets, ids))

diag:
  numpy: np.diag(x) if x.ndim == 1 else x.diagonal().copy()
  torch: torch.diag(x)
  jax: jnp.diag(x)
  paddle: paddle.diag(x)

diag_grad:
  numpy: np.diag(out_grad)
  torch: torch.diag(out_grad)
  jax: jnp.diag(out_grad)
  paddle: paddle.diag(out_grad)

eye:
  numpy: np.eye(num_rows, dtype=dtype)
  torch: torch.eye(num_rows, dtype=getattr(torch, dtype))
  jax: jnp.eye(num_rows, dtype=dtype)
  paddle: paddle.eye(num_rows, dtype=dtype)

flatten:
  numpy: |
    x.reshape(-1)
    x.ravel()
  torch: x.flatten()
  jax: x.ravel()
  paddle: paddle.flatten(x)

flatten2:
  numpy: x.reshape(len(x), -1)
  torch: x.flatten(1)
  jax: x.reshape(len(x), -1)
  paddle: paddle.flatten(x, 1)

flatten_grad:
  numpy: out_grad.reshape(shape)
  torch: out_grad.reshape(shape)
  jax: out_grad.reshape(shape)
  paddle: out_grad.reshape(shape)

stack:
  numpy: |
    np.stack(xs, axis)
    np.array(xs) if axis == 0 else np.moveaxis(np.array(xs), 0, axis).copy()
  torch: torch.stack(xs, axis)
  jax: jnp.stack(xs, axis)
  paddle: paddle.stack(xs, axis)

stack_grad:
  numpy: |
    tuple(np.moveaxis(out_grad, axis, 0).copy())
    [part.copy() for part in out_grad.swapaxes(0, axis)]
  torch: |
    torch.unbind_copy(out_grad, axis)
    out_grad.movedim(axis, 0).clone(memory_format=torch.contiguous_format).unbind()
  jax: jnp.unstack(out_grad, axis=axis)
  paddle: paddle.unstack(out_grad, axis)
