"""Signals on PostgreSQL."""

from collections.abc import AsyncGenerator

import psycopg

from interlock.store.address import Address
from interlock.store.postgres import server


async def heard(where: Address) -> AsyncGenerator[str | None, None]:
    """None once it is listening, then the text of each signal."""
    try:
        session = await psycopg.AsyncConnection.connect(
            where.settings, autocommit=True, client_encoding="utf8"
        )
        try:
            await session.execute(f"LISTEN {server.CHANNEL}")
            yield None
            async for notice in session.notifies():
                if "\n" in notice.payload:
                    yield notice.payload
        finally:
            await session.close()
    except psycopg.Error as error:
        raise server.failure(where.settings, error) from error
