"""Applies a rule of your own, which stores the kernel of every dense layer transposed."""

import protosurgeon as ps
from protosurgeon import const, op

product = op.MatMul("x", const("kernel"), transpose_a=False, transpose_b=False)


@ps.rule(op.BiasAdd(product, const("bias")))
def transposed_dense(x, kernel, bias):
    return op.MatMul(x, kernel.T, transpose_b=True) + bias


model = ps.load("testdata/a.pb")
print(transposed_dense.apply(model), "rewritten")
ps.save(model, "ruled.pb")
