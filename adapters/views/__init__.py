"""What the command and the viewer both show, as data. They only draw it."""
