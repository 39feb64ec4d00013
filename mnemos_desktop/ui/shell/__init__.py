"""The frame around the pages: sidebar, menus, palette and status bar."""
