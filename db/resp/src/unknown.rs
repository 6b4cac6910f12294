//! The error for a command that Splinter does not have.

use crate::arguments::is;
use crate::writer::excerpt;

/// What Redis has beside strings and keys, each with its commands.
const FAMILIES: [(&str, &str); 7] = [
    (
        "hashes",
        "hdel hexists hexpire hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget hmset \
         hpersist hpexpire hpttl hrandfield hscan hset hsetex hsetnx hstrlen httl hvals",
    ),
    (
        "lists",
        "blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush lpushx \
         lrange lrem lset ltrim rpop rpoplpush rpush rpushx",
    ),
    (
        "sets",
        "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember smove \
         spop srandmember srem sscan sunion sunionstore",
    ),
    (
        "sorted sets",
        "bzmpop bzpopmax bzpopmin zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard \
         zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex \
         zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore \
         zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore",
    ),
    (
        "streams",
        "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange \
         xtrim",
    ),
    (
        "pub/sub",
        "psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe unsubscribe",
    ),
    ("Lua", "eval eval_ro evalsha evalsha_ro script"),
];

/// It does not quote the arguments, which may be secret.
#[cold]
pub(crate) fn unknown(name: &[u8]) -> String {
    let family = FAMILIES.iter().find(|(_, names)| names.split(' ').any(|known| is(name, known)));
    let advice = family.map_or("COMMAND LIST shows those that Splinter has".into(), |(what, _)| {
        format!(
            "Splinter has no {what}. Write a function instead (`splinter ext new`), and FCALL it"
        )
    });
    format!("ERR unknown command '{}'; {advice}", excerpt(name))
}
