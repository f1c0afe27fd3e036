-- The start of every queue script. Times are microseconds on the server's clock.
local stream, delayed, ready, swept = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local GROUP, FIELD = 'messenger', 'message'
-- A delayed member is 16 digits of the microsecond at which it was added, a colon, and the payload.
local STAMP_WIDTH = 17
local TICK = 1 -- microseconds in a unit of a delayed member's score
local BYTE_BUDGET = 1048576
-- A consumer's name ends in its lease, in milliseconds. This one's is 0, so anyone may take what it holds.
local RELEASED = 'released:0'

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local stamp = now

local function failed(reply)
  return type(reply) == 'table' and reply.err
end

local function add_delayed(payload, delay)
  local reply
  repeat
    stamp = stamp + 1
    reply = redis.pcall('ZADD', delayed, 'NX', stamp + delay, string.format('%016.0f:', stamp) .. payload)
  until reply ~= 0
  return reply
end

local function added_at(member)
  return tonumber(string.sub(member, 1, STAMP_WIDTH - 1))
end

-- Returns an error reply instead of raising it.
local function store(payload, delay)
  if delay == '0' then
    return redis.pcall('XADD', stream, '*', FIELD, payload)
  end
  return add_delayed(payload, delay)
end

-- Handled entries are deleted, so these two have nothing to leave out. A dialect's may.
local function unhandled_length()
  return redis.call('XLEN', stream)
end

local function was_delivered(id)
  return false
end

-- A full server lets a script go on once it has written. Workers must be able to drain it.
local function allow_when_full()
  redis.call('XDEL', stream, '0-0')
end

-- Moves up to `limit` items onto the stream, and returns how many. Their size is unknown until they are
-- fetched, so it starts with a few and stops at the byte budget.
local function move_to_stream(limit, peek, drop)
  local moved, bytes, step = 0, 0, 2
  while moved < limit and bytes < BYTE_BUDGET do
    local payloads = peek(math.min(step, limit - moved))
    if #payloads == 0 then
      break
    end
    allow_when_full()
    for _, payload in ipairs(payloads) do
      redis.call('XADD', stream, '*', FIELD, payload)
      bytes = bytes + #payload
    end
    drop(#payloads)
    moved, step = moved + #payloads, step * 4
  end
  return moved
end

local function take_from_list(limit)
  return move_to_stream(
    limit,
    function(count) return redis.call('LRANGE', ready, 0, count - 1) end,
    function(count) redis.call('LTRIM', ready, count, -1) end
  )
end

local function to_map(pairs)
  local map = {}
  for i = 1, #pairs, 2 do
    map[pairs[i]] = pairs[i + 1]
  end
  return map
end

local function lease_of(consumer, default)
  return tonumber(string.match(consumer, ':(%d+)$') or default)
end

local function missing_queue()
  return redis.error_reply('NOGROUP the queue does not exist. Run `messenger setup`')
end

local function ensure_group(may_create)
  if not failed(redis.pcall('XPENDING', stream, GROUP, '-', '+', 1)) then
    return true
  elseif may_create == '1' then
    allow_when_full()
    return redis.call('XGROUP', 'CREATE', stream, GROUP, '0', 'MKSTREAM')
  end
end

