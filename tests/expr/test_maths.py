from decimal import Decimal

import numpy as np

from transom import DType
from transom.expr import maths
from transom.expr.evaluation import apply


def test_tables_come_from_an_accurate_exp():
    arguments = -(np.random.default_rng(0).uniform(0, 1, 200) ** 4) * 700
    exact = [float(Decimal(argument).exp()) for argument in arguments]
    np.testing.assert_allclose(
        apply(maths.exp_of_negative, arguments, output=DType.F64), exact, rtol=1e-15
    )
    tiny_to_huge = np.array([1e-30, -1e-5, 2e-4, -0.5, 3, -110.5, 1e30])
    got = apply(maths.tanh, tiny_to_huge, output=DType.F64)
    np.testing.assert_allclose(got, np.tanh(tiny_to_huge), rtol=1e-12)
