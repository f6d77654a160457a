"""A rule of one's own: stores the kernel of every dense layer transposed, as some runtimes prefer."""

import protosurgeon as ps
from protosurgeon import const, op


@ps.rule(
    op.BiasAdd(op.MatMul("x", const("kernel"), transpose_a=False, transpose_b=False), const("bias"))
)
def transposed_dense(x, kernel, bias):
    return op.MatMul(x, kernel.T, transpose_b=True) + bias


model = ps.load("testdata/a.pb")
print(transposed_dense.apply(model), "rewritten")
ps.save(model, "ruled.pb")
