# SPDX-License-Identifier: GPL-2.0
"""One workload under each driver, and all that crosses either border compared."""
