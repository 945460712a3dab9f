from glmon.tui.panels.scene import panel_title as panel_title  # REMOVE-AFTER-MERGE
