<ListVersionsResult><Version><Key>a</Key><VersionId>v1</VersionId><ETag>"0a"</ETag><Size>1</Size></Version></ListVersionsResult>
