//! Which association types are each other's inverse. A pair is recorded under both of its types.

use splinter_api::prelude::*;

use super::types::CODE_INVERSE_TAKEN;

const INVERSES: Table = Table::new("tao.inverses");

pub(super) async fn of(db: &Db, atype: u32) -> Result<Option<u32>> {
    db.get_as(INVERSES, atype).await
}

pub(super) async fn pair(db: &Db, first: u32, second: u32) -> Result<()> {
    for (atype, inverse) in [(first, second), (second, first)] {
        match of(db, atype).await? {
            None => db.put_as(INVERSES, atype, &inverse)?,
            Some(current) if current == inverse => {}
            Some(current) => {
                let message = format!(
                    "type {atype} already has the inverse {current}; \
                     to end that pairing, call set_inverse with {atype} alone"
                );
                return Err(Error::with_code(CODE_INVERSE_TAKEN, message));
            }
        }
    }
    Ok(())
}

pub(super) async fn unpair(db: &Db, atype: u32) -> Result<()> {
    if let Some(inverse) = of(db, atype).await? {
        db.delete(INVERSES, atype)?;
        db.delete(INVERSES, inverse)?;
    }
    Ok(())
}
