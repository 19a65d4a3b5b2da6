"""Which cases are not independent of one another."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def clusters(cases: pd.DataFrame) -> pd.Series:
    """A name for each set of rows linked by a case id, a patient or an image.

    Resamples follow the names, so a set is named for its patient if it has one, and more rows do not change them.
    """
    case_codes, _ = pd.factorize(cases["case_id"])
    links = []
    for column in ("patient_id", "image_id"):
        if column in cases:
            first = pd.Series(case_codes).groupby(cases[column].to_numpy()).transform("first")
            links.append(np.stack([case_codes, first])[:, first.notna()].astype(int))
    edges = np.concatenate([np.stack([case_codes, case_codes]), *links], axis=1)
    _, component = connected_components(coo_array((np.ones(edges.shape[1]), tuple(edges))), directed=False)
    return own_names(cases).groupby(component[case_codes]).transform("min")


def own_names(cases: pd.DataFrame) -> pd.Series:
    """What each row's cluster is called if nothing links it to another patient or case."""
    names = "unknown " + cases["case_id"]
    return ("patient " + cases["patient_id"].astype("str")).fillna(names) if "patient_id" in cases else names
