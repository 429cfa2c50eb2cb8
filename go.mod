module github.com/prefixmesh/prefixmesh

go 1.26
