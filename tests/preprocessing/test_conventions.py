from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import PCA, ZCA, MeanSubtractor, MinMaxScaler, StandardScaler


@parametrize_with_checks(
    [
        PCA(),
        PCA(whiten=True, svd_solver="full"),
        ZCA(),
        StandardScaler(),
        StandardScaler(with_mean=False),
        MinMaxScaler(),
        MeanSubtractor(),
        MeanSubtractor(per="global"),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
