import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import RandomForestRegressor

from flexhall.optimize.models.baselines.random_forest import fit_random_forest


def test_jax_forest_prediction_matches_scikit_learn():
    inputs = np.random.default_rng(0).random((40, 5))
    targets = np.sin(5 * inputs).sum(axis=1)
    queries = 1 - inputs
    expected = RandomForestRegressor(30, max_depth=7, random_state=3).fit(inputs, targets)
    predict_forest = fit_random_forest(inputs, targets, seed=3)
    np.testing.assert_allclose(
        predict_forest(jnp.array(queries)), expected.predict(queries), atol=1e-9
    )
