-- A Tarantool instance with the stored procedures that `peers` calls. Its arguments are its folder,
-- the mode of its log and the number of records. Once it is ready, it prints its address.
--
-- Keys, links and balances are numeric fields, as is usual here, so that no timed procedure parses
-- text. Those that load and read back convert from and to the values that the other servers hold.

-- luacheck: std luajit, read globals box

local pickle = require('pickle')

box.cfg({
    listen = '127.0.0.1:0',
    work_dir = arg[1],
    wal_mode = arg[2],
    memtx_memory = 256 * 2^20 + 256 * tonumber(arg[3]),
    -- With the defaults, it would stop reading before it had all the requests in flight.
    net_msg_max = 8192,
    readahead = 2^20,
    checkpoint_interval = 0,
    feedback_enabled = false,
})

local function create_space(name)
    local space = box.schema.space.create(name, { engine = 'memtx' })
    space:create_index('primary', { type = 'hash', parts = { 1, 'unsigned' } })
    box.schema.user.grant('guest', 'read,write', 'space', name)
    return space
end

local links, accounts = create_space('links'), create_space('accounts')
local procedures = {}

function procedures.chase(key, reads)
    for _ = 1, reads do key = links:get(key)[2] end
    return key
end

local function move(from, to, amount)
    assert(accounts:update(from, { { '-', 2, amount } })[2] >= 0, 'insufficient funds')
    assert(accounts:update(to, { { '+', 2, amount } }), 'no such account')
end

function procedures.transfer(from, to, amount)
    box.atomic(move, from, to, amount)
end

-- A link has eight bytes, of which the first four are zero.
function procedures.put_link(key, value)
    links:replace({ key, pickle.unpack('N', value:sub(5, 8)), value:sub(9) })
end

function procedures.get_link(key)
    local record = links:get(key)
    return pickle.pack('NN', 0, record[2]) .. record[3]
end

function procedures.put_account(key, value)
    accounts:replace({ key, tonumber(value) })
end

function procedures.get_account(key)
    return tostring(accounts:get(key)[2])
end

for name, procedure in pairs(procedures) do
    rawset(_G, name, procedure)
    box.schema.func.create(name)
    box.schema.user.grant('guest', 'execute', 'function', name)
end

print(box.info.listen)
io.stdout:flush()
