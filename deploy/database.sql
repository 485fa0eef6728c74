-- For psql, when PostgreSQL first starts. Gateways own their database and are no superusers.
\set password `cat /run/secrets/database-password`
SET log_min_error_statement = panic;  -- or a failure would log the password
CREATE ROLE interlock LOGIN PASSWORD :'password';
CREATE DATABASE interlock OWNER interlock;
