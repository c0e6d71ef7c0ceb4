//! Tokens. Only a hash of each secret is kept, and all of them are in memory.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use kernq_jobs::api::{NewToken, Role, Token};
use kernq_jobs::digest::Digest;

use super::damage;
use crate::database::commit::WhenFull;
use crate::database::record::{decode_record, encode_record};
use crate::database::sql::sql;
use crate::database::{Database, random_hex};
use crate::{Result, Store};

/// Lets people and secret scanners tell a token for what it is.
const SECRET_PREFIX: &str = "kq_";

#[derive(Default)]
pub struct Tokens {
    /// A secret is random and long, so a plain hash is as good as a slow one.
    by_hash: HashMap<Vec<u8>, Arc<Token>>,
    last_id: u64,
}

impl Tokens {
    pub async fn load(database: &Database) -> Result<Self> {
        let mut tokens = Self::default();
        let query = sql("SELECT id, {secret_hash}, {record} FROM tokens ORDER BY id");
        for (id, hash, record) in database.all::<(i64, Option<Vec<u8>>, Vec<u8>)>(query).await? {
            tokens.last_id = id.cast_unsigned();
            if let Some(hash) = hash {
                let token = decode_record(&record)
                    .unwrap_or_else(|why| damage::token(tokens.last_id, &why));
                tokens.by_hash.insert(hash, Arc::new(token));
            }
        }
        Ok(tokens)
    }
}

impl Store {
    /// The token with this secret, unless it has expired or been revoked.
    pub fn authenticate(&self, secret: &str) -> Option<Arc<Token>> {
        let hash = Digest::of(secret.as_bytes());
        let token = self.0.tokens.read().by_hash.get(hash.0.as_slice())?.clone();
        token.expires_at.is_none_or(|end| Timestamp::now() < end).then_some(token)
    }

    /// The token that this returns is the only one to carry the secret.
    pub async fn create_token(&self, new: &NewToken) -> Result<Token> {
        let secret = format!("{SECRET_PREFIX}{}", random_hex::<32>()?);
        let (hash, now) = (Digest::of(secret.as_bytes()), Timestamp::now());
        let id = {
            let mut tokens = self.0.tokens.write();
            tokens.last_id += 1;
            tokens.last_id
        };
        let token = Token {
            id,
            user: new.user.clone(),
            role: new.role,
            created_at: now,
            expires_at: new.expires_in.map(|term| now.checked_add(term).unwrap_or(Timestamp::MAX)),
            token: None,
        };
        let insert = sql("INSERT INTO tokens VALUES (?, ?, ?)").bind(id).bind(hash);
        self.write(WhenFull::Refuse, [insert.bind(encode_record(&token))]).await?;
        self.0.tokens.write().by_hash.insert(hash.0.to_vec(), Arc::new(token.clone()));
        Ok(Token { token: Some(secret), ..token })
    }

    /// Rewrites a damaged token whose role is known from the file that holds its secret.
    pub async fn mend_token(&self, secret: &str, role: Role) -> Result<()> {
        let hash = Digest::of(secret.as_bytes()).0.to_vec();
        let known = self.0.tokens.read().by_hash.get(&hash).cloned();
        let Some(known) = known.filter(|token| damage::is_stand_in(token)) else { return Ok(()) };
        let (id, user, created_at) = (known.id, role.to_string(), Timestamp::now());
        let token = Token { id, user, role, created_at, expires_at: None, token: None };
        let update =
            sql("UPDATE tokens SET record = ? WHERE id = ?").bind(encode_record(&token)).bind(id);
        self.write(WhenFull::UseReserve, [update]).await?;
        self.0.tokens.write().by_hash.insert(hash, Arc::new(token));
        tracing::info!("token {id} is mended from the file {role}.token");
        Ok(())
    }

    /// Those that have not been revoked, oldest first.
    pub fn tokens(&self) -> Vec<Token> {
        let tokens = self.0.tokens.read();
        let mut list = Vec::from_iter(tokens.by_hash.values().map(|token| Token::clone(token)));
        list.sort_by_key(|token| token.id);
        list
    }

    /// Whether there was such a token.
    pub async fn revoke_token(&self, id: u64) -> Result<bool> {
        // Out of memory first, so that it takes hold even if the caller stops waiting.
        let revoked = self.0.tokens.write().by_hash.extract_if(|_, token| token.id == id).next();
        let Some((hash, token)) = revoked else { return Ok(false) };
        let update = sql("UPDATE tokens SET secret_hash = NULL WHERE id = ?").bind(id);
        let result = self.write(WhenFull::UseReserve, [update]).await;
        if result.is_err() {
            self.0.tokens.write().by_hash.insert(hash, token);
        }
        result.map(|()| true)
    }
}
