module headrace

go 1.26
