# Labelled slow because a sanitized build is not meant to be installed.
kassay_pytest(install slow)
