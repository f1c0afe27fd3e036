-- ARGV: the name of a step, then its arguments. A page is {cursor, messages}, or nothing at the end.
local steps = {}

function steps.list(limit)
  return take_from_list(math.min(tonumber(limit), 1000))
end

function steps.bounds()
  local newest = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
  return {now, newest and newest[1] or '0-1', redis.call('ZRANGE', delayed, -1, -1, 'WITHSCORES')[2] or '0'}
end

-- Whether a live worker has the entry, and whether any worker has.
local function is_held(id, default_lease)
  local pending = redis.pcall('XPENDING', stream, GROUP, id, id, 1)[1]
  return pending and pending[3] < lease_of(pending[2], default_lease), pending
end

local function without_held(entries, default_lease)
  local first, last, free = entries[1][1], entries[#entries][1], {}
  if not (redis.pcall('XPENDING', stream, GROUP, first, last, 1)[1] or was_delivered(first)) then
    return entries
  end
  for _, entry in ipairs(entries) do
    local held, pending = is_held(entry[1], default_lease)
    if not held and (pending or not was_delivered(entry[1])) then
      free[#free + 1] = entry
    end
  end
  return free
end

-- Its messages are {id, payload, id, payload...}, as nested arrays take the client twice as long to parse.
-- A stranger's entry has its fields in the payload's place.
function steps.stream(after, last, limit, default_lease)
  local entries, flat = redis.call('XRANGE', stream, '(' .. after, last, 'COUNT', limit), {}
  if #entries == 0 then
    return
  end
  for i, entry in ipairs(without_held(entries, default_lease)) do
    local fields = entry[2]
    flat[2 * i - 1], flat[2 * i] = entry[1], fields[1] == FIELD and fields[2] or fields
  end
  return {entries[#entries][1], flat}
end

function steps.delayed(after, last, limit, started)
  -- A page ends at a score, so that members with equal scores stay together.
  local edge = redis.call('ZRANGEBYSCORE', delayed, '(' .. after, last, 'WITHSCORES', 'LIMIT', limit - 1, 1)[2]
  local members, older = redis.call('ZRANGEBYSCORE', delayed, '(' .. after, edge or last, 'WITHSCORES'), {}
  for i = 1, #members, 2 do
    if added_at(members[i]) <= tonumber(started) then
      local left = math.max(members[i + 1] * TICK - now, 0)
      older[#older + 1] = {members[i], string.format('%.0f', left), STAMP_WIDTH}
    end
  end
  return #members > 0 and {edge or last, older}
end

-- An entry that a worker has taken since it was listed is now that worker's to settle.
function steps.remove(default_lease)
  for i = 3, #ARGV, 2 do
    if ARGV[i] == 'delayed' then
      redis.call('ZREM', delayed, ARGV[i + 1])
    elseif not is_held(ARGV[i + 1], default_lease) then
      redis.call('XACK', stream, GROUP, ARGV[i + 1])
      redis.call('XDEL', stream, ARGV[i + 1])
    end
  end
end

return steps[ARGV[1]](ARGV[2], ARGV[3], ARGV[4], ARGV[5])
