import subprocess
import sys

import pytest

import streamforest


def test_public_names():
    assert streamforest.__all__ == [
        "ArbitratingClassifier",
        "AsyncClient",
        "BaggingClassifier",
        "BoostingClassifier",
        "CascadeGeneralizationClassifier",
        "CascadingClassifier",
        "Client",
        "DeepForestClassifier",
        "DelegatingClassifier",
        "MondrianDeepForestClassifier",
        "MondrianForestClassifier",
        "MondrianForestRegressor",
        "PDSRFClassifier",
        "PDSRFRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
        "RiverClassifier",
        "RiverRegressor",
        "Settings",
        "SparseLinearClassifier",
        "SparseLinearRegressor",
        "StackingClassifier",
        "StreamForestClassifier",
        "StreamForestRegressor",
        "create_app",
    ]
    names = [getattr(streamforest, name).__name__ for name in dir(streamforest)]
    assert names == streamforest.__all__
    with pytest.raises(AttributeError):
        _ = streamforest.Model


@pytest.mark.parametrize(
    ("imports", "libraries"),
    [
        ("streamforest.client, streamforest.data.sources", {"numba", "sklearn", "river", "pandas"}),
        ("streamforest.schemas, streamforest.settings", {"numba", "numpy", "polars", "fastapi"}),
    ],
)
def test_light_modules_import_no_heavy_libraries(imports, libraries):
    script = f"import sys, {imports}; print({libraries} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
