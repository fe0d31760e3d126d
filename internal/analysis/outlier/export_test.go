package outlier

const MaxAligned = maxAligned
