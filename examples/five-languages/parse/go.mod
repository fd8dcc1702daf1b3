module processor

go 1.26

require headrace v0.0.0

replace headrace => ./sdk
