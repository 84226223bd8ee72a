-- Makes wrk ask for random keys, and print a last line of JSON:
--
--   wrk -s random_keys.lua URL -- KEY_COUNT PATH [BODY]
--
-- PATH or BODY has <key> where the key goes. A body makes the request a POST.

local head, tail, key_format, key_count

-- The request is formatted once, to leave the cores to the server.
function init(args)
  local path, body = args[2], args[3]
  key_count = tonumber(args[1])
  key_format = "%d"
  if body then
    -- JSON allows the spaces that give every body the same length.
    key_format = "%12d"
    body = body:gsub("<key>", "<key       >")
  end
  local text = wrk.format(body and "POST" or "GET", path, nil, body)
  head, tail = text:match("^(.*)<key *>(.*)$")
  head = head or text
  -- Otherwise a run would ask for just the keys that the run before it brought into the cache.
  math.randomseed(os.time())
end

function request()
  if not tail then
    return head
  end
  return head .. key_format:format(math.random(0, key_count - 1)) .. tail
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status
  local report = '{"requests": %d, "seconds": %f, "failed": %d}'
  print(report:format(summary.requests, summary.duration / 1e6, failed))
end
