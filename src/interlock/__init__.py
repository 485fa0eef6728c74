"""Interlock governs what AI agents do."""
