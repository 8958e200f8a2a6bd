"""The untrusted side: the script language and the jailed process that runs it. Never imports metaflow."""
