# Read a tokmap cache with Julia's standard library. Copy this file into your project; it follows format_spec.md.
#
#     julia julia_reader.jl [--one-based] CACHE [SPLIT [SOURCE]]   # prints each document's ids, one document a line
#
#     include("julia_reader.jl")
#     stream = only(TokMap.open_streams("data/wiki"; split="train", one_based=true))
#     TokMap.tokens(stream, 1:1024), TokMap.document(stream, 7)
#
# Positions always count from 1. Ids count from 1 with `one_based=true`, ready for an embedding table.
# It makes the checks that the specification requires. Checksums are left to `tokmap verify`.
module TokMap

using Mmap

const DTYPES = Dict("uint8" => UInt8, "uint16" => UInt16, "uint32" => UInt32)
const KNOWN_SECTIONS = ("tokens", "documents", "metadata", "checksums")

# The standard library has no JSON parser. With JSON.jl at hand, `JSON.parse` can replace this part.
const JSON_TOKEN = r"\"(?:[^\"\\]++|\\.)*+\"|[][{}]|[^][{}\",:\s]+"
const JSON_ESCAPE = r"(?:\\u[0-9a-fA-F]{4})+|\\."

function unescape_json(escape)
    escape[2] == 'u' || return escape == "\\/" ? "/" : unescape_string(escape)
    transcode(String, parse.(UInt16, split(escape, "\\u"; keepempty=false); base=16))
end

parse_json(text::String) = parse_json!(Iterators.Stateful(found.match for found in eachmatch(JSON_TOKEN, text)))

function parse_json!(words)
    word = popfirst!(words)
    word[1] == '"' && return replace(chop(word; head=1), JSON_ESCAPE => unescape_json)
    word in ("[", "{") || return something(tryparse(Int64, word), Symbol(word))  # :null, :true, :false or a float
    items = Any[]
    while !(peek(words) in ("]", "}"))
        push!(items, parse_json!(words))
    end
    popfirst!(words)
    word == "[" ? items : Dict{String,Any}(zip(items[1:2:end], items[2:2:end]))
end

"Return a shard's tokens and its 0-based document starts, both mapped from the file."
function map_shard(folder, entry, T)
    occursin(r"\A[0-9a-f]{32}\.[a-z.]{1,32}\z", entry["name"]) || error("$folder: $(entry["name"]) is not a shard's name")
    path = joinpath(folder, entry["name"])
    open(path) do io
        header = read(io, 4096)
        length(header) == 4096 && header[1:8] == b"\x89TOKMAP\n" || error("$path is not a tokmap shard")
        field(F, offset) = Int(ltoh(only(reinterpret(F, header[offset+1:offset+sizeof(F)]))))
        field(UInt16, 8) <= 1 || error("$path has format version $(field(UInt16, 8)): upgrade this reader")
        found = (filesize(io), field(UInt64, 32), field(UInt8, 12), field(UInt64, 16), field(UInt64, 24))
        found == (entry["size"], entry["size"], sizeof(T), entry["tokens"], entry["documents"]) ||
            error("$path does not match its header or the manifest")

        sections = Dict{String,Tuple{Int,Int}}()
        for at in range(64; step=40, length=field(UInt16, 14))
            name = rstrip(String(header[at+1:at+16]), '\0')
            isodd(field(UInt8, at + 17)) && !(name in KNOWN_SECTIONS) &&
                error("$path requires the section $name: upgrade this reader")
            sections[name] = (field(UInt64, at + 24), field(UInt64, at + 32))
        end
        function section(name, E)
            offset, bytes = sections[name]
            bytes == entry[name] * sizeof(E) || error("$path has sections that do not match its header")
            mmap(io, Vector{E}, entry[name], offset; grow=false)
        end
        section("tokens", T), section("documents", Int64)
    end
end

"One source of one split. Each edge is the number of tokens before a shard or document; the last is their total."
struct Stream{T}
    source::String
    shards::Vector{Vector{T}}
    shard_edges::Vector{Int64}
    document_edges::Vector{Int64}
    first_id::Int64
end

function Stream{T}(folder, entry, one_based) where {T}
    stream = Stream{T}(entry["source"], [], [0], [], one_based)
    for shard in entry["shards"]
        ids, starts = map_shard(folder, shard, T)
        append!(stream.document_edges, ltoh.(starts) .+ num_tokens(stream))
        push!(stream.shard_edges, num_tokens(stream) + length(ids))
        push!(stream.shards, ids)
    end
    push!(stream.document_edges, num_tokens(stream))
    stream
end

num_tokens(stream::Stream) = last(stream.shard_edges)
num_documents(stream::Stream) = length(stream.document_edges) - 1

"Return the ids at `positions` as Int64, so that adding 1 to the largest id cannot wrap."
function tokens(stream::Stream, positions::UnitRange)
    checkbounds(1:num_tokens(stream), positions)
    ids, position = Int64[], first(positions)
    while position <= last(positions)
        shard = searchsortedlast(stream.shard_edges, position - 1)
        before, stop = stream.shard_edges[shard], min(last(positions), stream.shard_edges[shard+1])
        append!(ids, ltoh.(view(stream.shards[shard], position-before:stop-before)))
        position = stop + 1
    end
    ids .+= stream.first_id
end

"Return the ids of document `i`."
document(stream::Stream, i) = tokens(stream, stream.document_edges[i]+1:stream.document_edges[i+1])

"Return the streams of a split, in order: all of them, or the one of `source`."
function open_streams(folder; split="train", source=nothing, one_based=false)
    manifest = parse_json(read(joinpath(folder, "tokmap.json"), String))
    get(manifest, "format", nothing) == "tokmap" || error("$folder is not a tokmap cache")
    manifest["version"] <= 1 && isempty(manifest["requires"]) ||
        error("$folder needs a newer version of the format: upgrade this reader")
    entries = filter(each -> each["split"] == split && source in (nothing, each["source"]), manifest["streams"])
    isempty(entries) && error("$folder has no stream with split $(repr(split)) and source $(repr(source))")
    [Stream{DTYPES[manifest["dtype"]]}(folder, entry, one_based) for entry in entries]
end

function main(args)
    names = filter(!=("--one-based"), args)
    1 <= length(names) <= 3 || error("usage: julia julia_reader.jl [--one-based] CACHE [SPLIT [SOURCE]]")
    split, source, one_based = get(names, 2, "train"), get(names, 3, nothing), "--one-based" in args
    for stream in open_streams(names[1]; split, source, one_based), i in 1:num_documents(stream)
        println(join(document(stream, i), ' '))
    end
end

end

abspath(PROGRAM_FILE) == (@__FILE__) && TokMap.main(ARGS)
