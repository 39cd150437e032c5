kassay_pytest(docs)
