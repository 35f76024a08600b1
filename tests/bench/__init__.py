# SPDX-License-Identifier: GPL-2.0
"""Both drivers side by side. docs/performance.md has the method."""
